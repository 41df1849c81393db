//! What a call stack or a total has held over a run, in bounded memory.
//!
//! The run is cut into equal buckets of steps, which are joined in pairs whenever they run out.
//! A long run also keeps its latest steps in finer ones.
//! Every number is a sum, a least or a greatest, so neither the order of the events nor the way
//! that they are split between merged histories changes the result. Sums wrap, which keeps them
//! exact whenever the true number fits, and harmless when a damaged trace makes it absurd.

use std::borrow::Cow;

use super::bucket::{self, BUCKETS, Bucket, Period};
use super::recent::{self, Recent};
use super::trend::SET_UP_STEPS;

/// Enough to hold the last four blocks of each of two `Vec`s that one line extends.
const RECENT_BIRTHS: usize = 8;

/// The blocks of one call stack that outlived the steps that made them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// A bucket spans two to this power of steps.
    scale: u32,
    buckets: Vec<Bucket>,
    /// The latest steps, at each of the finer scales that the run has outgrown.
    recent: Vec<Recent>,
    /// The latest steps that kept something, oldest first.
    recent_births: Vec<Birth>,
    first_birth: Option<u64>,
    freed_blocks: u64,
    longest_life: u64,
}

/// What one step kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Birth {
    pub step: u64,
    pub bytes: u64,
}

/// A run as the criterion sees it. Only the last of any periods may be shorter than the others.
pub struct Periods {
    pub whole: Vec<Period>,
    /// The latest steps of a long run, the longest stretch first.
    pub recent: Vec<Vec<Period>>,
}

impl History {
    /// Records the sum of the blocks that `step` made and that are live at its end.
    pub fn kept(&mut self, step: u64, bytes: u64, blocks: u64) {
        if blocks == 0 {
            return;
        }
        let step = step.max(1);
        let level = Bucket::of_level(step, bytes as i64, blocks as i32);
        self.add(step, level.with_survivors(bytes as i64, blocks as i32));
        self.note_birth(Birth { step, bytes });
        self.first_birth = Some(self.first_birth.map_or(step, |first| first.min(step)));
    }

    /// Records that `step` freed one block that step `born` had kept.
    pub fn freed(&mut self, born: u64, step: u64, bytes: u64) {
        let born = born.max(1);
        let step = step.max(born);
        let change = (bytes as i64).wrapping_neg();
        self.add(step, Bucket::of_level(step, change, -1));
        self.add(born, Bucket::default().with_survivors(change, -1));
        self.freed_blocks = self.freed_blocks.saturating_add(1);
        self.longest_life = self.longest_life.max(step - born);
    }

    /// Adds another stack's events, as if they had been recorded here.
    pub fn merge(&mut self, other: &Self) {
        let mut other = Cow::Borrowed(other);
        while self.scale < other.scale {
            self.join_pairs();
        }
        while other.scale < self.scale {
            other.to_mut().join_pairs();
        }
        for (index, bucket) in other.buckets.iter().enumerate() {
            let first_step = ((index as u64) << other.scale) + 1;
            self.bucket(first_step).add(bucket);
        }
        for (recent, others) in self.recent.iter_mut().zip(&other.recent) {
            recent.merge(others);
        }
        for &birth in &other.recent_births {
            self.note_birth(birth);
        }
        self.first_birth = self.first_birth.into_iter().chain(other.first_birth).min();
        self.freed_blocks = self.freed_blocks.saturating_add(other.freed_blocks);
        self.longest_life = self.longest_life.max(other.longest_life);
    }

    /// The first `steps` steps.
    pub(super) fn periods(&self, steps: u64) -> Periods {
        let mut run = self.clone();
        run.add(steps.max(1), Bucket::default());
        let recent = run.recent.iter().rev();
        Periods {
            whole: bucket::periods(run.buckets.iter(), (0, steps), run.scale, &run.buckets),
            recent: recent.map(|it| it.periods(steps, &run.buckets)).collect(),
        }
    }

    /// How far the level has been below its highest, if the buckets are still fine enough to give each step's.
    pub(super) fn exact_fall(&self, steps: u64) -> Option<u64> {
        let mut falls = Falls::default();
        for period in self.periods(steps).whole {
            match period.end - period.start {
                1 => {}
                2 => falls.note(
                    period.end - 1,
                    ((2.0 * period.mean_bytes) as u64).saturating_sub(period.live_bytes),
                ),
                _ => return None,
            }
            falls.note(period.end, period.live_bytes);
        }
        Some(falls.deepest)
    }

    pub(super) fn recent_births(&self) -> &[Birth] {
        &self.recent_births
    }

    /// The first step that kept anything.
    pub(super) fn first_birth(&self) -> u64 {
        self.first_birth.unwrap_or(1)
    }

    pub(super) fn freed_blocks(&self) -> u64 {
        self.freed_blocks
    }

    /// The greatest age, in steps, at which a block was freed.
    pub(super) fn longest_life(&self) -> u64 {
        self.longest_life
    }

    fn add(&mut self, step: u64, change: Bucket) {
        self.bucket(step).add(&change);
        for recent in &mut self.recent {
            recent.add(step, &change);
        }
    }

    fn note_birth(&mut self, birth: Birth) {
        let births = &mut self.recent_births;
        match births.binary_search_by_key(&birth.step, |each| each.step) {
            Ok(same) => births[same].bytes = births[same].bytes.saturating_add(birth.bytes),
            Err(place) if births.len() < RECENT_BIRTHS => births.insert(place, birth),
            Err(0) => {}
            Err(place) => {
                births[..place].rotate_left(1);
                births[place - 1] = birth;
            }
        }
    }

    /// The bucket of a step, which counts from 1.
    fn bucket(&mut self, step: u64) -> &mut Bucket {
        while (step - 1) >> self.scale >= BUCKETS as u64 {
            self.join_pairs();
        }
        let index = ((step - 1) >> self.scale) as usize;
        if index >= self.buckets.len() {
            let capacity = (index + 1).next_power_of_two();
            self.buckets.reserve_exact(capacity - self.buckets.len());
            self.buckets.resize(index + 1, Bucket::default());
        }
        &mut self.buckets[index]
    }

    fn join_pairs(&mut self) {
        if recent::SCALES.contains(&self.scale) {
            self.recent.push(Recent::new(self.scale, &self.buckets));
        }
        for index in 1..self.buckets.len() {
            let bucket = std::mem::take(&mut self.buckets[index]);
            self.buckets[index / 2].add(&bucket);
        }
        self.buckets.truncate(self.buckets.len().div_ceil(2));
        self.scale += 1;
    }

    #[cfg(test)]
    pub(super) fn memory(&self) -> usize {
        size_of::<Self>()
            + self.buckets.capacity() * size_of::<Bucket>()
            + self.recent.capacity() * size_of::<Recent>()
            + self.recent.len() * BUCKETS * size_of::<Bucket>()
            + self.recent_births.capacity() * size_of::<Birth>()
    }
}

/// How far a level has been below its highest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Falls {
    highest: u64,
    pub deepest: u64,
}

impl Falls {
    /// Records the level at the end of `step`. The set-up is left out.
    pub fn note(&mut self, step: u64, bytes: u64) {
        if step > SET_UP_STEPS {
            self.highest = self.highest.max(bytes);
            self.deepest = self.deepest.max(self.highest - bytes);
        }
    }
}

/// The readings of a counter or a gauge, which has no blocks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Total {
    /// The level, counted from the first reading.
    changes: History,
    last: Option<u64>,
    falls: Falls,
}

impl Total {
    /// Records the bytes in use at the end of `step`. A step without a reading keeps the last one.
    pub fn read(&mut self, step: u64, bytes: u64) {
        let before = self.last.replace(bytes).unwrap_or(bytes);
        let change = bytes.wrapping_sub(before) as i64;
        let step = step.max(1);
        self.changes.add(step, Bucket::of_level(step, change, 0));
        self.falls.note(step, bytes);
    }

    pub(super) fn deepest_fall(&self) -> u64 {
        self.falls.deepest
    }

    pub(super) fn periods(&self, steps: u64) -> Periods {
        self.changes.periods(steps)
    }
}
