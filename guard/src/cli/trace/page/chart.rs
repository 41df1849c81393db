//! One place of one guard, ready to draw: stacks become sites, and the largest become bands.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::cli::trace::symbols::RecordedSymbols;
use crate::cli::trace::timeline::{Column, GuardTimeline, PlaceTimeline};
use crate::model::{
    Frame, Frames, Place, SignedBytes, SiteKey, Size, StackId, Symbols, Usage, size,
};
use crate::report::ViolationKey;
use crate::report::text::plural;

/// As many as the page has colours.
const MOST_BANDS: usize = 10;
pub(super) const MOST_SITES: usize = 500;

pub(super) struct Chart {
    pub title: String,
    pub about: String,
    /// Whether its figures are numbers of graphs.
    pub counts: bool,
    pub columns: Vec<Column>,
    pub live: Vec<Size>,
    pub peak: Vec<Size>,
    /// What is live from inside `allow`, and the peak with that. Both are empty if nothing was allowed.
    pub allowed: Vec<Size>,
    pub peak_with_allowed: Vec<Size>,
    pub violations: Vec<Option<ViolationKey>>,
    /// What each of the first sites holds in each column.
    pub bands: Vec<Vec<Size>>,
    pub sites: Vec<SiteRow>,
    pub all_sites: usize,
    /// The figures that the guard's report has for the place.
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
    pub fn new(
        process: Option<&str>,
        usage: Option<&Usage>,
        guard: &GuardTimeline,
        place: Place,
        series: &PlaceTimeline,
        symbols: &RecordedSymbols,
    ) -> Self {
        let mut sites = sites(guard, series, symbols);
        let all_sites = sites.len();
        // A slow leak earns a band beside far larger blocks that never change.
        sites.sort_by_key(|site| Reverse(site.growth));
        let growing = sites
            .iter()
            .take(MOST_BANDS / 2)
            .take_while(|site| site.growth > 0)
            .count();
        sites[growing..].sort_by_key(|site| Reverse((site.height, site.largest, site.bytes)));
        sites.truncate(MOST_SITES);
        sites.shrink_to_fit();
        for site in &mut sites {
            site.frames = symbols.frames(site.stacks[0]);
            site.source =
                Frame::to_blame(&site.frames).and_then(|frame| symbols.source_line(frame));
        }
        let banded = sites
            .iter()
            .take(MOST_BANDS)
            .take_while(|site| site.height > Size::ZERO)
            .count();
        // What is steady goes at the bottom, so that only what grows has a slope.
        sites[..banded].sort_by_key(|site| (site.growth.max(0), Reverse(site.height)));

        let band_of = index(&sites[..banded]);
        let mut bands = vec![vec![Size::ZERO; series.samples.len()]; banded];
        for (column, sample) in series.samples.iter().enumerate() {
            for (stack, bytes) in &sample.stacks {
                if let Some(&band) = band_of.get(stack) {
                    bands[band][column] += *bytes;
                }
            }
        }
        let process = process
            .map(|process| format!(", {process}"))
            .unwrap_or_default();
        let samples = || series.samples.iter();
        let has_allowed =
            samples().any(|it| it.allowed > Size::ZERO || it.peak_with_allowed > it.peak);
        let if_allowed = || samples().filter(|_| has_allowed);
        Self {
            allowed: if_allowed().map(|sample| sample.allowed).collect(),
            peak_with_allowed: if_allowed().map(|it| it.peak_with_allowed).collect(),
            title: format!("`{}` on {place}{process}", guard.name),
            about: about(guard, all_sites),
            counts: place.counts_graphs(),
            columns: guard.columns.clone(),
            live: series.samples.iter().map(|sample| sample.live).collect(),
            peak: series.samples.iter().map(|sample| sample.peak).collect(),
            violations: series
                .samples
                .iter()
                .map(|sample| sample.violation)
                .collect(),
            bands,
            sites,
            all_sites,
            usage: usage.cloned(),
            limit: guard
                .rules
                .peak
                .filter(|_| guard.rules.judges(place.memory) && !place.counts_graphs()),
        }
    }

    /// The charts with violations come first, and then the largest.
    pub fn priority(&self) -> impl Ord + use<> {
        Reverse((
            self.violations.iter().any(Option::is_some),
            self.peak.iter().max().copied(),
        ))
    }
}

fn about(guard: &GuardTimeline, sites: usize) -> String {
    let mut about = plural(guard.steps, "step");
    if guard.runs > 1 {
        about += &format!(" of {} runs, end to end", guard.runs);
    }
    if let Some(width) = guard
        .columns
        .first()
        .map(|column| column.last)
        .filter(|&width| width > 1)
    {
        about += &format!(", {width} to a column");
    }
    about += &format!(" under `{}`", guard.rules.rule);
    match sites {
        0 => about + "; this source gives only a total",
        sites => format!("{about}; {}", plural(sites as u64, "site")),
    }
}

fn index(sites: &[SiteRow]) -> FxHashMap<StackId, usize> {
    let stacks = sites
        .iter()
        .enumerate()
        .flat_map(|(index, site)| site.stacks.iter().map(move |&stack| (stack, index)));
    stacks.collect()
}

/// Stacks are one site where the text report would say so.
fn sites(guard: &GuardTimeline, series: &PlaceTimeline, symbols: &RecordedSymbols) -> Vec<SiteRow> {
    let mut stacks: Vec<_> = series
        .stacks
        .iter()
        .map(|(&stack, totals)| (stack, totals))
        .collect();
    stacks.sort_by_key(|&(stack, totals)| {
        (Reverse((totals.after(guard.steps), totals.bytes)), stack)
    });
    let mut sites = Vec::<SiteRow>::new();
    let mut known = FxHashMap::default();
    for (stack, totals) in &stacks {
        let index = *known
            .entry(SiteKey::of(&symbols.frames(*stack)))
            .or_insert(sites.len());
        if index == sites.len() {
            sites.push(SiteRow::default());
        }
        let (site, live) = (&mut sites[index], totals.after(guard.steps));
        site.calls += totals.calls;
        site.bytes += totals.bytes;
        site.largest = site.largest.max(totals.largest);
        site.live += size(live);
        site.growth += if guard.has_baseline {
            live - totals.baseline
        } else {
            0
        };
        site.stacks.push(*stack);
    }
    let site_of = index(&sites);
    for sample in &series.samples {
        let mut held = FxHashMap::<usize, Size>::default();
        sample
            .stacks
            .iter()
            .for_each(|(stack, bytes)| *held.entry(site_of[stack]).or_default() += *bytes);
        held.into_iter()
            .for_each(|(site, bytes)| sites[site].height = sites[site].height.max(bytes));
    }
    sites
}
