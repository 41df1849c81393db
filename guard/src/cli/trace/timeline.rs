//! Live bytes over steps, by stack, in memory that does not grow with the number of steps.
//!
//! Steps are gathered in columns. When there are too many, each pair becomes one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::config::Rules;
use crate::model::{Block, Place, Reading, SignedBytes, Size, StackId, signed, size};
use crate::report::ViolationKey;

const MOST_COLUMNS: usize = 512;
const MOST_GUARDS: usize = 256;

/// A column keeps this many of the largest stacks. The rest count in its total.
const MOST_STACKS: usize = 256;

#[derive(Default)]
pub(crate) struct Timeline {
    pub guards: Vec<GuardTimeline>,
    by_name: FxHashMap<String, usize>,
    /// Whether there were guards for which no room was left.
    pub overflowed: bool,
}

/// The steps of all guards of one name, end to end, after those of their `#[warm_up]`.
#[derive(Default)]
pub(crate) struct GuardTimeline {
    pub name: String,
    pub rules: Rules,
    /// How many guards had that name.
    pub runs: u64,
    pub steps: u64,
    pub places: BTreeMap<Place, PlaceTimeline>,
    pub columns: Vec<Column>,
    /// The steps in a column are two to this power.
    halvings: u32,
    is_inherited: bool,
    /// Whether a step has begun after the warm-up.
    pub has_baseline: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub first: u64,
    pub last: u64,
    pub warm_steps: u64,
}

/// One guard's statistics for one place.
#[derive(Default)]
pub(crate) struct PlaceTimeline {
    /// One for each column.
    pub samples: Vec<Sample>,
    pub stacks: FxHashMap<StackId, StackTotals>,
    live: SignedBytes,
    /// The live bytes that were allocated inside `allow`, which are in no other number.
    allowed: SignedBytes,
    /// The peaks and the first violation since the last step's end.
    peak: SignedBytes,
    peak_with_allowed: SignedBytes,
    violation: Option<ViolationKey>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// At the end of the column's last step.
    pub live: Size,
    pub stacks: Vec<(StackId, Size)>,
    pub allowed: Size,
    /// Over all of its steps.
    pub peak: Size,
    pub peak_with_allowed: Size,
    pub violation: Option<ViolationKey>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StackTotals {
    pub calls: u64,
    pub bytes: Size,
    pub largest: Size,
    /// What it held when the first warm-up ended.
    pub baseline: SignedBytes,
    live: SignedBytes,
    /// What it held when `noted` steps had ended. It is noted just before it next changes, so a
    /// step's end needs no pass over all stacks.
    settled: SignedBytes,
    noted: u64,
}

impl StackTotals {
    /// What it held at the latest step's end, which was that of step `steps`.
    pub fn after(&self, steps: u64) -> SignedBytes {
        if self.noted == steps {
            self.settled
        } else {
            self.live
        }
    }
}

impl PlaceTimeline {
    fn note_peaks(&mut self) {
        self.peak = self.peak.max(self.live);
        self.peak_with_allowed = self.peak_with_allowed.max(self.live + self.allowed);
    }
}

impl Timeline {
    /// The position of the timeline for a guard that starts. The first to follow a `#[warm_up]` takes over its timeline.
    pub fn add_guard(
        &mut self,
        name: &str,
        rules: &Rules,
        warm_up: Option<usize>,
    ) -> Option<usize> {
        let index = match (self.by_name.get(name), warm_up) {
            (Some(&index), _) => index,
            (None, Some(index)) if !self.guards[index].is_inherited => {
                let guard = &mut self.guards[index];
                (guard.name, guard.runs, guard.is_inherited) = (name.to_owned(), 0, true);
                index
            }
            _ if self.guards.len() == MOST_GUARDS => {
                self.overflowed = true;
                return None;
            }
            _ => {
                self.guards.push_mut(GuardTimeline::default()).name = name.to_owned();
                self.guards.len() - 1
            }
        };
        self.by_name.entry(name.to_owned()).or_insert(index);
        let guard = &mut self.guards[index];
        if guard.name == name {
            (guard.runs, guard.rules) = (guard.runs + 1, rules.clone());
        }
        Some(index)
    }
}

impl GuardTimeline {
    fn series(&mut self, place: Place) -> &mut PlaceTimeline {
        let columns = self.columns.len();
        self.places.entry(place).or_insert_with(|| PlaceTimeline {
            samples: vec![Sample::default(); columns],
            ..PlaceTimeline::default()
        })
    }

    fn change(&mut self, block: &Block, by: SignedBytes) -> &mut StackTotals {
        let steps = self.steps;
        let series = self.series(block.place);
        series.live += by;
        series.note_peaks();
        let totals = series.stacks.entry(block.stack).or_default();
        (totals.settled, totals.noted) = (totals.after(steps), steps);
        totals.live += by;
        totals
    }

    pub fn allocate(&mut self, block: &Block) {
        let totals = self.change(block, signed(block.size));
        totals.calls += 1;
        totals.bytes += block.size;
        totals.largest = totals.largest.max(block.size);
    }

    pub fn free(&mut self, block: &Block) {
        self.change(block, -signed(block.size));
    }

    /// Counts a block from inside `allow`, or with a negative size its free.
    pub fn allow(&mut self, place: Place, bytes: SignedBytes) {
        let series = self.series(place);
        series.allowed += bytes;
        series.note_peaks();
    }

    /// Marks the step that ends next.
    pub fn mark(&mut self, place: Place, violation: ViolationKey) {
        self.series(place).violation.get_or_insert(violation);
    }

    /// Marks the step that ended last, with a verdict on the whole run.
    pub fn mark_last_step(&mut self, place: Place, violation: ViolationKey) {
        if let Some(sample) = self.series(place).samples.last_mut() {
            sample.violation = Some(violation);
        }
    }

    pub fn begin(&mut self, is_warm: bool) {
        if !is_warm && !std::mem::replace(&mut self.has_baseline, true) {
            for totals in self
                .places
                .values_mut()
                .flat_map(|it| it.stacks.values_mut())
            {
                totals.baseline = totals.after(self.steps);
            }
        }
        self.places.values_mut().for_each(PlaceTimeline::note_peaks);
    }

    pub fn end(&mut self, is_warm: bool, readings: &[Reading]) {
        for reading in readings {
            let series = self.series(reading.place);
            series.live = signed(reading.used);
            series.peak =
                series.peak.max(series.live) + signed(reading.transient.unwrap_or_default());
        }
        if self.is_column_full() {
            if self.columns.len() == MOST_COLUMNS {
                self.halve();
            }
            self.columns.push(Column {
                first: self.steps + 1,
                last: 0,
                warm_steps: 0,
            });
        }
        self.steps += 1;
        let at = self.columns.len() - 1;
        self.columns[at].last = self.steps;
        self.columns[at].warm_steps += u64::from(is_warm);
        for series in self.places.values_mut() {
            series.samples.resize_with(at + 1, Sample::default);
            let sample = &mut series.samples[at];
            sample.live = size(series.live);
            sample.peak = sample.peak.max(size(std::mem::take(&mut series.peak)));
            let with_allowed = size(std::mem::take(&mut series.peak_with_allowed));
            sample.peak_with_allowed = sample.peak_with_allowed.max(with_allowed).max(sample.peak);
            sample.allowed = size(series.allowed);
            sample.violation = sample.violation.or(series.violation.take());
        }
        if self.is_column_full() {
            self.split_last_column();
        }
    }

    fn is_column_full(&self) -> bool {
        self.steps.trailing_zeros() >= self.halvings
    }

    /// Shares out the last column's bytes among the stacks. Call it at the trace's end too.
    pub fn split_last_column(&mut self) {
        for series in self.places.values_mut() {
            let stacks = series.stacks.iter();
            let held = stacks.map(|(&stack, totals)| (stack, size(totals.after(self.steps))));
            let mut held: Vec<_> = held.filter(|&(_, bytes)| bytes > Size::ZERO).collect();
            if held.len() > MOST_STACKS {
                held.select_nth_unstable_by_key(MOST_STACKS, |&(stack, bytes)| {
                    (Reverse(bytes), stack)
                });
                held.truncate(MOST_STACKS);
                held.shrink_to_fit();
            }
            if let Some(sample) = series.samples.last_mut() {
                sample.stacks = held;
            }
        }
    }

    fn halve(&mut self) {
        self.halvings += 1;
        let join = |&[a, b]: &[Column; 2]| Column {
            first: a.first,
            last: b.last,
            warm_steps: a.warm_steps + b.warm_steps,
        };
        self.columns = self.columns.as_chunks().0.iter().map(join).collect();
        for series in self.places.values_mut() {
            let join = |[a, b]: &[Sample; 2]| Sample {
                peak: a.peak.max(b.peak),
                peak_with_allowed: a.peak_with_allowed.max(b.peak_with_allowed),
                violation: a.violation.or(b.violation),
                ..b.clone()
            };
            series.samples = series.samples.as_chunks().0.iter().map(join).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(stack: u32, bytes: u64) -> Block {
        Block::new(Place::HEAP, Size::bytes(bytes), StackId(stack))
    }

    #[test]
    fn gathered_steps_keep_the_last_level_and_the_highest_peak() {
        let mut guard = GuardTimeline::default();
        for step in 1..=5001 {
            guard.begin(step <= 3);
            guard.allocate(&block(1, 10));
            let temporary = block(2, if step == 1234 { 1_000_000 } else { 7 });
            guard.allocate(&temporary);
            guard.free(&temporary);
            guard.end(step <= 3, &[]);
        }
        // What is freed after the last step changes no column.
        guard.free(&block(1, 10));
        guard.split_last_column();

        let series = &guard.places[&Place::HEAP];
        assert_eq!((guard.columns.len(), series.samples.len()), (313, 313));
        assert_eq!(guard.columns[0].warm_steps, 3);
        assert_eq!(guard.columns[312].last, 5001);
        for (column, sample) in guard.columns.iter().zip(&series.samples) {
            let live = Size::bytes(column.last * 10);
            let has_spike = (column.first..=column.last).contains(&1234);
            let peak = if has_spike { 1_012_340 } else { live.get() + 7 };
            assert_eq!((sample.live, sample.peak.get()), (live, peak));
            assert_eq!(sample.stacks, [(StackId(1), live)]);
        }
        assert_eq!(series.stacks[&StackId(1)].baseline, 30);
    }
}
