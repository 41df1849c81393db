//! Live bytes over steps, by stack, in memory that does not grow with the number of steps.
//!
//! Steps are gathered in columns. When there are too many, each pair becomes one.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::process::Fault;
use crate::engine::{Block, Level, Reading, StackId, level, size};
use crate::{Place, Size};

const MOST_COLUMNS: usize = 512;
const MOST_LANES: usize = 256;

/// A column keeps this many of the largest stacks. The rest count in its total.
const MOST_STACKS: usize = 256;

#[derive(Default)]
pub(crate) struct Timeline {
    pub lanes: Vec<Lane>,
    by_name: FxHashMap<String, usize>,
    /// Whether there were guards for which no lane was left.
    pub overflowed: bool,
}

/// The steps of all guards of one name, end to end, after those of their `#[warm_up]`.
#[derive(Default)]
pub(crate) struct Lane {
    pub name: String,
    /// How many guards had that name.
    pub runs: u64,
    pub steps: u64,
    pub tracks: BTreeMap<Place, Track>,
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

/// One lane's figures for one place.
#[derive(Default)]
pub(crate) struct Track {
    /// One for each column.
    pub samples: Vec<Sample>,
    pub stacks: FxHashMap<StackId, Tally>,
    live: Level,
    /// The peak and the first fault since the last step's end.
    peak: Level,
    fault: Option<Fault>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// At the end of the column's last step.
    pub live: Size,
    pub stacks: Vec<(StackId, Size)>,
    /// Over all of its steps.
    pub peak: Size,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub calls: u64,
    pub bytes: Size,
    pub largest: Size,
    /// What it held when the first warm-up ended.
    pub baseline: Level,
    live: Level,
    /// What it held when `noted` steps had ended. It is noted just before it next changes, so a
    /// step's end needs no pass over all stacks.
    settled: Level,
    noted: u64,
}

impl Tally {
    /// What it held at the latest step's end, which was that of step `steps`.
    pub fn after(&self, steps: u64) -> Level {
        if self.noted == steps {
            self.settled
        } else {
            self.live
        }
    }
}

impl Timeline {
    /// The lane for a guard that starts. The first to follow a `#[warm_up]` takes over its lane.
    pub fn lane(&mut self, name: &str, warm_up: Option<usize>) -> Option<usize> {
        let index = match (self.by_name.get(name), warm_up) {
            (Some(&index), _) => index,
            (None, Some(index)) if !self.lanes[index].is_inherited => {
                let lane = &mut self.lanes[index];
                (lane.name, lane.runs, lane.is_inherited) = (name.to_owned(), 0, true);
                index
            }
            _ if self.lanes.len() == MOST_LANES => {
                self.overflowed = true;
                return None;
            }
            _ => {
                self.lanes.push(Lane {
                    name: name.to_owned(),
                    ..Lane::default()
                });
                self.lanes.len() - 1
            }
        };
        self.by_name.entry(name.to_owned()).or_insert(index);
        let lane = &mut self.lanes[index];
        lane.runs += u64::from(lane.name == name);
        Some(index)
    }
}

impl Lane {
    fn track(&mut self, place: Place) -> &mut Track {
        let columns = self.columns.len();
        self.tracks.entry(place).or_insert_with(|| Track {
            samples: vec![Sample::default(); columns],
            ..Track::default()
        })
    }

    fn change(&mut self, block: &Block, by: Level) -> &mut Tally {
        let steps = self.steps;
        let track = self.track(block.place);
        track.live += by;
        track.peak = track.peak.max(track.live);
        let tally = track.stacks.entry(block.stack).or_default();
        (tally.settled, tally.noted) = (tally.after(steps), steps);
        tally.live += by;
        tally
    }

    pub fn allocate(&mut self, block: &Block) {
        let tally = self.change(block, level(block.size));
        tally.calls += 1;
        tally.bytes += block.size;
        tally.largest = tally.largest.max(block.size);
    }

    pub fn free(&mut self, block: &Block) {
        self.change(block, -level(block.size));
    }

    /// Marks the step that ends next.
    pub fn mark(&mut self, place: Place, fault: Fault) {
        self.track(place).fault.get_or_insert(fault);
    }

    pub fn begin(&mut self, is_warm: bool) {
        if !is_warm && !std::mem::replace(&mut self.has_baseline, true) {
            let tallies = self
                .tracks
                .values_mut()
                .flat_map(|track| track.stacks.values_mut());
            tallies.for_each(|tally| tally.baseline = tally.after(self.steps));
        }
        self.tracks
            .values_mut()
            .for_each(|track| track.peak = track.peak.max(track.live));
    }

    pub fn end(&mut self, is_warm: bool, readings: &[Reading]) {
        for reading in readings {
            let track = self.track(reading.place);
            track.live = level(reading.used);
            track.peak = track.peak.max(track.live) + level(reading.transient.unwrap_or_default());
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
            self.tracks
                .values_mut()
                .for_each(|track| track.samples.push(Sample::default()));
        }
        self.steps += 1;
        let at = self.columns.len() - 1;
        self.columns[at].last = self.steps;
        self.columns[at].warm_steps += u64::from(is_warm);
        for track in self.tracks.values_mut() {
            let sample = &mut track.samples[at];
            sample.live = size(track.live);
            sample.peak = sample.peak.max(size(std::mem::take(&mut track.peak)));
            sample.fault = sample.fault.or(track.fault.take());
        }
        if self.is_column_full() {
            self.settle();
        }
    }

    fn is_column_full(&self) -> bool {
        self.steps.trailing_zeros() >= self.halvings
    }

    /// Shares out the last column's bytes among the stacks. Call it at the trace's end too.
    pub fn settle(&mut self) {
        for Track {
            samples, stacks, ..
        } in self.tracks.values_mut()
        {
            let Some(sample) = samples.last_mut() else {
                continue;
            };
            let held = stacks
                .iter()
                .map(|(&stack, tally)| (stack, size(tally.after(self.steps))));
            let mut held: Vec<_> = held.filter(|&(_, bytes)| bytes > Size::ZERO).collect();
            if held.len() > MOST_STACKS {
                held.select_nth_unstable_by_key(MOST_STACKS, |&(stack, bytes)| {
                    (std::cmp::Reverse(bytes), stack)
                });
                held.truncate(MOST_STACKS);
                held.shrink_to_fit();
            }
            sample.stacks = held;
        }
    }

    fn halve(&mut self) {
        self.halvings += 1;
        let pairs = self.columns.as_chunks().0.iter();
        self.columns = pairs
            .map(|&[a, b]| Column {
                first: a.first,
                last: b.last,
                warm_steps: a.warm_steps + b.warm_steps,
            })
            .collect();
        for track in self.tracks.values_mut() {
            let pairs = track.samples.as_chunks().0.iter();
            track.samples = pairs
                .map(|[a, b]| Sample {
                    peak: a.peak.max(b.peak),
                    fault: a.fault.or(b.fault),
                    ..b.clone()
                })
                .collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Epoch, Marks};

    fn block(stack: u32, bytes: u64) -> Block {
        let (place, size, stack) = (Place::HEAP, Size::bytes(bytes), StackId(stack));
        Block {
            place,
            size,
            stack,
            marks: Marks::default(),
            epoch: Epoch(1),
        }
    }

    #[test]
    fn gathered_steps_keep_the_last_level_and_the_highest_peak() {
        let mut lane = Lane::default();
        for step in 1..=5001 {
            lane.begin(step <= 3);
            lane.allocate(&block(1, 10));
            let temporary = block(2, if step == 1234 { 1_000_000 } else { 7 });
            lane.allocate(&temporary);
            lane.free(&temporary);
            lane.end(step <= 3, &[]);
        }
        // What is freed after the last step changes no column.
        lane.free(&block(1, 10));
        lane.settle();

        let track = &lane.tracks[&Place::HEAP];
        assert_eq!((lane.columns.len(), track.samples.len()), (313, 313));
        assert_eq!(
            (lane.columns[0].warm_steps, lane.columns[312].last),
            (3, 5001)
        );
        for (column, sample) in lane.columns.iter().zip(&track.samples) {
            let live = Size::bytes(column.last * 10);
            let peak = if (column.first..=column.last).contains(&1234) {
                1_012_340
            } else {
                live.get() + 7
            };
            assert_eq!((sample.live, sample.peak.get()), (live, peak));
            assert_eq!(sample.stacks, [(StackId(1), live)]);
        }
        assert_eq!(track.stacks[&StackId(1)].baseline, 30);
    }
}
