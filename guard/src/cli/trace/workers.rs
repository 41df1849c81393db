//! How the statistics of a line vary from step to step, where a worker allocates or frees its blocks.
//!
//! How full a queue gets, and how many of a pool's threads work at once, is up to the scheduler. `compare`
//! needs to know which lines those are, and what is usual for each. They are lines and not sites, since
//! a thread that steals work reaches one line through ever new stacks.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::cli::portable;
use crate::model::{Block, Frame, GuardId, Place, Size, StackId, Symbols, naming_frames};

/// One line of one guard in one place. This is the form that `--json` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorkerLine {
    pub guard: String,
    pub place: String,
    /// As [`line_name`] gives it.
    pub line: String,
    pub largest_block: u64,
    /// The most that it held during a step.
    pub peak: Spread,
    /// What it held at a step's end.
    pub kept: Spread,
    pub allocations: Spread,
}

/// A statistic over all the steps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Spread {
    pub lower_quartile: u64,
    pub highest: u64,
}

/// A name for a site's innermost line that stays the same when the line or its project moves.
pub(crate) fn line_name(frame: Option<&Frame>, source: Option<&str>) -> String {
    let Some(frame) = frame else {
        return String::new();
    };
    let file = frame.file.as_deref().and_then(Path::file_name);
    let text = source.unwrap_or(&frame.function).trim();
    format!("{}: {text}", file.unwrap_or_default().display())
}

#[derive(Clone, Copy)]
pub(super) enum Call {
    Allocation,
    Free,
}

/// Gathers the [`WorkerLine`]s of a trace. Guards of one name count as one.
#[derive(Default)]
pub(crate) struct Workers {
    names: FxHashMap<String, usize>,
    positions: FxHashMap<GuardId, usize>,
    guards: Vec<GuardLines>,
}

#[derive(Default)]
struct GuardLines {
    steps: u64,
    /// The calls since the last step's end, whose stacks need not have frames until the next.
    calls: Vec<(Call, Block, bool)>,
    by_stack: FxHashMap<(Place, StackId), usize>,
    by_name: BTreeMap<(Place, String), usize>,
    lines: Vec<Line>,
}

#[derive(Default)]
struct Line {
    has_worker: bool,
    largest_block: Size,
    live: Size,
    /// These two are of the first step that is not in the histograms.
    peak: Size,
    allocations: u64,
    steps: u64,
    /// How many steps had each peak, each size at their end and each number of allocations.
    histograms: [BTreeMap<u64, u64>; 3],
}

impl Workers {
    pub(super) fn start(&mut self, guard: GuardId, name: &str) {
        let position = *self.names.entry(portable::name(name)).or_insert_with(|| {
            self.guards.push(GuardLines::default());
            self.guards.len() - 1
        });
        self.positions.insert(guard, position);
    }

    pub(super) fn note(&mut self, guard: GuardId, call: Call, block: &Block, by_worker: bool) {
        self.guards[self.positions[&guard]]
            .calls
            .push((call, *block, by_worker));
    }

    pub(super) fn step_ended(&mut self, guard: GuardId, symbols: &dyn Symbols) {
        let guard = &mut self.guards[self.positions[&guard]];
        for (call, block, by_worker) in guard.calls.drain(..) {
            let position = guard.by_stack.entry((block.place, block.stack));
            let position = *position.or_insert_with(|| {
                let frames = symbols.frames(block.stack);
                let frame = naming_frames(&frames).first().copied();
                let source = frame.and_then(|it| symbols.source_line(it));
                let name = (block.place, line_name(frame, source.as_deref()));
                *guard.by_name.entry(name).or_insert_with(|| {
                    guard.lines.push(Line::default());
                    guard.lines.len() - 1
                })
            });
            let line = &mut guard.lines[position];
            line.catch_up(guard.steps);
            line.has_worker |= by_worker;
            line.apply(call, block.size);
        }
        guard.steps += 1;
    }

    pub(super) fn into_lines(mut self) -> Vec<WorkerLine> {
        let mut found = Vec::new();
        for (name, position) in BTreeMap::from_iter(self.names) {
            let guard = &mut self.guards[position];
            for ((place, line_name), &position) in &guard.by_name {
                let line = &mut guard.lines[position];
                line.catch_up(guard.steps);
                let [peak, kept, allocations] = line.histograms.each_ref().map(Spread::of);
                found.extend(line.has_worker.then(|| WorkerLine {
                    guard: name.clone(),
                    place: place.to_string(),
                    line: line_name.clone(),
                    largest_block: line.largest_block.get(),
                    peak,
                    kept,
                    allocations,
                }));
            }
        }
        found
    }
}

impl Line {
    fn apply(&mut self, call: Call, size: Size) {
        match call {
            Call::Free => self.live -= size,
            Call::Allocation => {
                self.live += size;
                self.allocations += 1;
                self.peak = self.peak.max(self.live);
                self.largest_block = self.largest_block.max(size);
            }
        }
    }

    /// Counts the steps that have ended since it last changed, so that a step's end needs no pass over
    /// all lines. It was idle in all but the first.
    fn catch_up(&mut self, steps: u64) {
        let Some(idle) = (steps - self.steps).checked_sub(1) else {
            return;
        };
        let live = self.live.get();
        let values = [(self.peak.get(), live), (live, live), (self.allocations, 0)];
        for (histogram, (first, later)) in self.histograms.iter_mut().zip(values) {
            *histogram.entry(first).or_default() += 1;
            *histogram.entry(later).or_default() += idle;
        }
        (self.peak, self.allocations, self.steps) = (self.live, 0, steps);
    }
}

impl Spread {
    fn of(histogram: &BTreeMap<u64, u64>) -> Self {
        let (quarter, mut seen) = (histogram.values().sum::<u64>() / 4, 0);
        let lower_quartile = histogram.iter().find(|(_, steps)| {
            seen += **steps;
            seen > quarter
        });
        Self {
            lower_quartile: lower_quartile.map_or(0, |it| *it.0),
            highest: histogram.last_key_value().map_or(0, |it| *it.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_in_which_a_line_is_idle_count_too() {
        let mut line = Line::default();
        line.catch_up(1);
        (0..3).for_each(|_| line.apply(Call::Allocation, Size::bytes(10)));
        line.apply(Call::Free, Size::bytes(10));
        line.catch_up(8);
        let spreads = line.histograms.each_ref().map(Spread::of);
        assert_eq!(
            spreads.map(|it| (it.lower_quartile, it.highest)),
            [(20, 30), (20, 20), (0, 3)]
        );
    }
}
