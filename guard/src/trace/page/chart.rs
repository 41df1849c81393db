//! One place of one lane, ready to draw: stacks become sites, and the largest become bands.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::{Level, StackId, size};
use crate::report::text::plural;
use crate::report::verdicts::identity;
use crate::trace::process::Fault;
use crate::trace::replay::Symbols;
use crate::trace::timeline::{Column, Lane, Track};
use crate::{Frame, Place, Size};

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
    pub faults: Vec<Option<Fault>>,
    /// What each of the first sites holds in each column.
    pub bands: Vec<Vec<Size>>,
    pub sites: Vec<Site>,
    pub all_sites: usize,
}

#[derive(Clone, Default)]
pub(super) struct Site {
    pub frames: Arc<[Frame]>,
    /// The text of the user's line.
    pub source: Option<String>,
    pub calls: u64,
    pub bytes: Size,
    pub largest: Size,
    pub live: Size,
    pub growth: Level,
    stacks: Vec<StackId>,
    /// The most that it held in a column.
    height: Size,
}

impl Chart {
    pub fn new(
        process: Option<&str>,
        lane: &Lane,
        place: Place,
        track: &Track,
        symbols: &Symbols,
    ) -> Self {
        let mut sites = sites(lane, track, symbols);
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
        let banded = sites
            .iter()
            .take(MOST_BANDS)
            .take_while(|site| site.height > Size::ZERO)
            .count();
        // What is steady goes at the bottom, so that only what grows has a slope.
        sites[..banded].sort_by_key(|site| (site.growth.max(0), Reverse(site.height)));

        let band_of = index(&sites[..banded]);
        let mut bands = vec![vec![Size::ZERO; track.samples.len()]; banded];
        for (column, sample) in track.samples.iter().enumerate() {
            for (stack, bytes) in &sample.stacks {
                if let Some(&band) = band_of.get(stack) {
                    bands[band][column] += *bytes;
                }
            }
        }
        let process = process
            .map(|process| format!(", {process}"))
            .unwrap_or_default();
        Self {
            title: format!("`{}` on {place}{process}", lane.name),
            about: about(lane, all_sites),
            counts: place.counts_graphs(),
            columns: lane.columns.clone(),
            live: track.samples.iter().map(|sample| sample.live).collect(),
            peak: track.samples.iter().map(|sample| sample.peak).collect(),
            faults: track.samples.iter().map(|sample| sample.fault).collect(),
            bands,
            sites,
            all_sites,
        }
    }

    /// Violations first, then the largest.
    pub fn priority(&self) -> impl Ord + use<> {
        Reverse((
            self.faults.iter().any(Option::is_some),
            self.peak.iter().max().copied(),
        ))
    }
}

fn about(lane: &Lane, sites: usize) -> String {
    let mut about = plural(lane.steps, "step");
    if lane.runs > 1 {
        about += &format!(" of {} runs, end to end", lane.runs);
    }
    if let Some(width) = lane
        .columns
        .first()
        .map(|column| column.last)
        .filter(|&width| width > 1)
    {
        about += &format!(", {width} to a column");
    }
    match sites {
        0 => about + "; this source gives only a total",
        sites => format!("{about}; {}", plural(sites as u64, "site")),
    }
}

fn index(sites: &[Site]) -> FxHashMap<StackId, usize> {
    let stacks = sites
        .iter()
        .enumerate()
        .flat_map(|(index, site)| site.stacks.iter().map(move |&stack| (stack, index)));
    stacks.collect()
}

/// Stacks are one site where the text report would say so.
fn sites(lane: &Lane, track: &Track, symbols: &Symbols) -> Vec<Site> {
    let mut stacks: Vec<_> = track
        .stacks
        .iter()
        .map(|(&stack, tally)| (stack, tally, symbols.frames(stack)))
        .collect();
    stacks
        .sort_by_key(|&(stack, tally, _)| (Reverse((tally.after(lane.steps), tally.bytes)), stack));
    let mut sites = Vec::<Site>::new();
    let mut known = FxHashMap::default();
    for (stack, tally, frames) in &stacks {
        let index = *known.entry(identity(frames)).or_insert(sites.len());
        if index == sites.len() {
            sites.push(Site {
                frames: frames.clone(),
                source: Frame::to_blame(frames).and_then(|frame| symbols.source(frame)),
                ..Site::default()
            });
        }
        let (site, live) = (&mut sites[index], tally.after(lane.steps));
        site.calls += tally.calls;
        site.bytes += tally.bytes;
        site.largest = site.largest.max(tally.largest);
        site.live += size(live);
        site.growth += if lane.has_baseline {
            live - tally.baseline
        } else {
            0
        };
        site.stacks.push(*stack);
    }
    let site_of = index(&sites);
    for sample in &track.samples {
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
