//! What a call stack or a total has held over a run, in bounded memory.
//!
//! The run is cut into equal buckets of steps, which are joined in pairs whenever they run out.
//! Every number is a sum, a least or a greatest, so neither the order of the events nor the way
//! that they are split between merged histories changes the result. Sums wrap, which keeps them
//! exact whenever the true number fits, and harmless when a damaged trace makes it absurd.

use super::trend::SET_UP_STEPS;

/// A long run fills half of these or more, so a bucket is at most 1/32 of it. They take 2 KiB.
const BUCKETS: usize = 64;

/// Enough to hold the last four blocks of each of two `Vec`s that one line extends.
const RECENT_BIRTHS: usize = 8;

/// The blocks of one call stack that outlived the steps that made them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// A bucket spans two to this power of steps.
    scale: u32,
    buckets: Vec<Bucket>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bucket {
    /// What these steps kept, less what they freed.
    net_bytes: i64,
    net_blocks: i32,
    /// The sum of each change in bytes times its step, from which the mean level follows.
    moment: i64,
    /// What these steps kept that is still live.
    surviving_bytes: i64,
    surviving_blocks: i32,
}

/// A stretch of the run: the steps after `start`, up to and including `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub start: u64,
    pub end: u64,
    /// The mean of the bytes that were live at its steps' ends.
    pub mean_bytes: f64,
    /// The blocks that were live at its end.
    pub live_blocks: u64,
    /// What it kept that is still live.
    pub surviving_bytes: u64,
    pub surviving_blocks: u64,
}

impl History {
    /// Records the sum of the blocks that `step` made and that are live at its end.
    pub fn kept(&mut self, step: u64, bytes: u64, blocks: u64) {
        if blocks == 0 {
            return;
        }
        let step = step.max(1);
        self.change_level(step, bytes as i64, blocks as i32);
        self.change_survivors(step, bytes as i64, blocks as i32);
        self.note_birth(Birth { step, bytes });
        self.first_birth = Some(self.first_birth.map_or(step, |first| first.min(step)));
    }

    /// Records that `step` freed one block that step `born` had kept.
    pub fn freed(&mut self, born: u64, step: u64, bytes: u64) {
        let born = born.max(1);
        let step = step.max(born);
        let change = (bytes as i64).wrapping_neg();
        self.change_level(step, change, -1);
        self.change_survivors(born, change, -1);
        self.freed_blocks = self.freed_blocks.saturating_add(1);
        self.longest_life = self.longest_life.max(step - born);
    }

    /// Adds another stack's events, as if they had been recorded here.
    pub fn merge(&mut self, other: &Self) {
        while self.scale < other.scale {
            self.join_pairs();
        }
        for (index, bucket) in other.buckets.iter().enumerate() {
            let first_step = ((index as u64) << other.scale) + 1;
            self.bucket(first_step).add(bucket);
        }
        for &birth in &other.recent_births {
            self.note_birth(birth);
        }
        self.first_birth = self.first_birth.into_iter().chain(other.first_birth).min();
        self.freed_blocks = self.freed_blocks.saturating_add(other.freed_blocks);
        self.longest_life = self.longest_life.max(other.longest_life);
    }

    /// The first `steps` steps, as periods of which only the last may be shorter than the others.
    pub(super) fn periods(&self, steps: u64) -> Vec<Period> {
        let mut whole = self.clone();
        whole.bucket(steps.max(1));
        let mut periods = Vec::new();
        let (mut start, mut bytes, mut blocks) = (0u64, 0i64, 0i64);
        for bucket in &whole.buckets {
            if start >= steps {
                break;
            }
            let end = start.saturating_add(1 << whole.scale).min(steps);
            // A change at step `s` counts at the ends of `end + 1 - s` of the period's steps.
            let after_end = (end as i64).wrapping_add(1);
            let added = (bucket.net_bytes.wrapping_mul(after_end)).wrapping_sub(bucket.moment);
            blocks += i64::from(bucket.net_blocks);
            periods.push(Period {
                start,
                end,
                mean_bytes: bytes as f64 + added as f64 / (end - start) as f64,
                live_blocks: blocks.max(0) as u64,
                surviving_bytes: bucket.surviving_bytes.max(0) as u64,
                surviving_blocks: bucket.surviving_blocks.max(0) as u64,
            });
            bytes = bytes.wrapping_add(bucket.net_bytes);
            start = end;
        }
        periods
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

    fn change_level(&mut self, step: u64, bytes: i64, blocks: i32) {
        self.bucket(step).add(&Bucket {
            net_bytes: bytes,
            net_blocks: blocks,
            moment: bytes.wrapping_mul(step as i64),
            ..Bucket::default()
        });
    }

    fn change_survivors(&mut self, born: u64, bytes: i64, blocks: i32) {
        self.bucket(born).add(&Bucket {
            surviving_bytes: bytes,
            surviving_blocks: blocks,
            ..Bucket::default()
        });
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
            + self.recent_births.capacity() * size_of::<Birth>()
    }
}

impl Bucket {
    fn add(&mut self, other: &Self) {
        self.net_bytes = self.net_bytes.wrapping_add(other.net_bytes);
        self.net_blocks = self.net_blocks.wrapping_add(other.net_blocks);
        self.moment = self.moment.wrapping_add(other.moment);
        self.surviving_bytes = self.surviving_bytes.wrapping_add(other.surviving_bytes);
        self.surviving_blocks = self.surviving_blocks.wrapping_add(other.surviving_blocks);
    }
}

/// The readings of a counter or a gauge, which has no blocks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Total {
    /// The level, counted from the first reading.
    changes: History,
    last: Option<u64>,
    /// The highest reading since the set-up, and the furthest that a later one was below it.
    highest: u64,
    deepest_fall: u64,
}

impl Total {
    /// Records the bytes in use at the end of `step`. A step without a reading keeps the last one.
    pub fn read(&mut self, step: u64, bytes: u64) {
        let before = self.last.replace(bytes).unwrap_or(bytes);
        let change = bytes.wrapping_sub(before) as i64;
        self.changes.change_level(step.max(1), change, 0);
        if step > SET_UP_STEPS {
            self.highest = self.highest.max(bytes);
            self.deepest_fall = self.deepest_fall.max(self.highest - bytes);
        }
    }

    pub(super) fn deepest_fall(&self) -> u64 {
        self.deepest_fall
    }

    pub(super) fn periods(&self, steps: u64) -> Vec<Period> {
        self.changes.periods(steps)
    }
}
