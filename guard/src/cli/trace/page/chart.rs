//! One place of one guard, ready to draw: stacks become sites, and the largest become bands.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::cli::trace::timeline::{Column, GuardTimeline, PlaceTimeline, Sample};
use crate::model::{
    Frame, Frames, Place, SignedBytes, SiteKey, Size, StackId, Symbols, Usage, size,
};
use crate::report::text::plural;

/// As many as the page has colours.
const MOST_BANDS: usize = 10;
pub(super) const MOST_SITES: usize = 500;

pub(super) struct Chart {
    pub title: String,
    pub about: String,
    pub place: Place,
    pub columns: Vec<Column>,
    /// One for each column, without its stacks.
    pub samples: Vec<Sample>,
    /// What each of the first sites holds in each column.
    pub bands: Vec<Vec<Size>>,
    pub sites: Vec<SiteRow>,
    pub all_sites: usize,
    /// The statistics that the guard's report has for the place.
    pub usage: Option<Usage>,
    /// The guard's `peak` option.
    pub limit: Option<Size>,
}

#[derive(Clone, Default)]
pub(super) struct SiteRow {
    pub frames: Frames,
    /// The text of the user's line.
    pub source: Option<String>,
    pub calls: u64,
    pub bytes: Size,
    pub largest: Size,
    pub live: Size,
    pub growth: SignedBytes,
    stacks: Vec<StackId>,
    /// The most that it held in a column.
    height: Size,
}

impl Chart {
    /// `process` is put at the end of the title.
    pub fn new(
        process: &str,
        usage: Option<&Usage>,
        guard: &GuardTimeline,
        place: Place,
        symbols: &dyn Symbols,
    ) -> Self {
        let series = &guard.places[&place];
        let mut sites = sites(guard, series, symbols);
        let all_sites = sites.len();
        // A slow leak earns a band beside far larger blocks that never change.
        sites.sort_by_key(|site| Reverse(site.growth));
        let growing = sites
            .partition_point(|site| site.growth > 0)
            .min(MOST_BANDS / 2);
        sites[growing..].sort_by_key(|site| Reverse((site.height, site.largest, site.bytes)));
        sites.truncate(MOST_SITES);
        sites.shrink_to_fit();
        for site in &mut sites {
            site.frames = symbols.frames(site.stacks[0]);
            site.source =
                Frame::to_blame(&site.frames).and_then(|frame| symbols.source_line(frame));
        }
        let visible = sites.iter().take_while(|site| site.height > Size::ZERO);
        let banded = visible.count().min(MOST_BANDS);
        // What is steady goes at the bottom, so that only what grows has a slope.
        sites[..banded].sort_by_key(|site| (site.growth.max(0), Reverse(site.height)));

        let band_of = index(&sites[..banded]);
        let mut bands = vec![vec![Size::ZERO; series.samples.len()]; banded];
        let mut samples = series.samples.clone();
        for (column, sample) in samples.iter_mut().enumerate() {
            for (stack, bytes) in std::mem::take(&mut sample.stacks) {
                if let Some(&band) = band_of.get(&stack) {
                    bands[band][column] += bytes;
                }
            }
        }
        let is_limited =
            guard.rules.judges(place.memory) && !place.counts_objects() && !place.is_remainder();
        Self {
            title: format!("`{}` on {place}{process}", guard.name),
            about: about(guard, all_sites),
            place,
            columns: guard.columns.clone(),
            samples,
            bands,
            sites,
            all_sites,
            usage: usage.cloned(),
            limit: guard.rules.peak.filter(|_| is_limited),
        }
    }

    /// The charts with violations come first, and then the largest that show blocks.
    pub fn priority(&self) -> impl Ord + use<> {
        let has_violations = self.samples.iter().any(|it| it.violation.is_some());
        Reverse((
            has_violations,
            !self.place.is_remainder(),
            self.samples.iter().map(|it| it.peak).max(),
        ))
    }
}

fn about(guard: &GuardTimeline, sites: usize) -> String {
    let mut about = plural(guard.steps, "step");
    if guard.runs > 1 {
        about += &format!(" of {} runs, end to end", guard.runs);
    }
    if let Some(column) = guard.columns.first().filter(|column| column.last > 1) {
        about += &format!(", {} to a column", column.last);
    }
    about += &format!(" under `{}`", guard.rules.rule);
    match sites {
        0 => about + "; this source gives only a total",
        sites => format!("{about}; {}", plural(sites as u64, "site")),
    }
}

fn index(sites: &[SiteRow]) -> FxHashMap<StackId, usize> {
    let sites = sites.iter().enumerate();
    let stacks = sites.flat_map(|(index, site)| site.stacks.iter().map(move |&it| (it, index)));
    stacks.collect()
}

/// Stacks are one site where the text report would say so.
fn sites(guard: &GuardTimeline, series: &PlaceTimeline, symbols: &dyn Symbols) -> Vec<SiteRow> {
    let mut stacks: Vec<_> = series.stacks.iter().collect();
    stacks.sort_by_key(|&(stack, it)| (Reverse((it.after(guard.steps), it.bytes)), stack));
    let (mut sites, mut known) = (Vec::<SiteRow>::new(), FxHashMap::default());
    for (stack, totals) in stacks {
        let key = SiteKey::of(&symbols.frames(*stack));
        let index = *known.entry(key).or_insert(sites.len());
        if index == sites.len() {
            sites.push(SiteRow::default());
        }
        let (site, live) = (&mut sites[index], totals.after(guard.steps));
        site.calls += totals.calls;
        site.bytes += totals.bytes;
        site.largest = site.largest.max(totals.largest);
        site.live += size(live);
        if guard.has_baseline {
            site.growth += live - totals.baseline;
        }
        site.stacks.push(*stack);
    }
    let site_of = index(&sites);
    for sample in &series.samples {
        let mut held = FxHashMap::<usize, Size>::default();
        for (stack, bytes) in &sample.stacks {
            let (site, sum) = (
                &mut sites[site_of[stack]],
                held.entry(site_of[stack]).or_default(),
            );
            *sum += *bytes;
            site.height = site.height.max(*sum);
        }
    }
    sites
}
