//! The latest steps of a long run, in finer buckets than the whole run has.

use super::bucket::{self, BUCKETS, Bucket, Period};

/// A history keeps its latest buckets at these scales too, once it has outgrown them. They span 4,096
/// steps, in which a fast leak soon shows, and 65,536, for one that gains seldom.
pub const SCALES: [u32; 2] = [6, 10];

/// The steps in the shorter of those. Looks that are this far apart leave no step out.
pub const RECENT_STEPS: u64 = (BUCKETS as u64) << SCALES[0];

#[derive(Clone, Debug, PartialEq)]
pub struct Recent {
    scale: u32,
    /// The number of the latest bucket, counted from the run's start.
    latest: u64,
    /// Each bucket takes the place of the one that is [`BUCKETS`] older.
    ring: Box<[Bucket; BUCKETS]>,
}

impl Recent {
    /// Carries on from the first buckets of a run.
    pub fn new(scale: u32, first: &[Bucket]) -> Self {
        let mut ring = Box::new([Bucket::default(); BUCKETS]);
        ring[..first.len()].copy_from_slice(first);
        Self {
            scale,
            latest: BUCKETS as u64 - 1,
            ring,
        }
    }

    /// Adds a change to the bucket of `step`, unless that is no longer recent.
    pub fn add(&mut self, step: u64, change: &Bucket) {
        let number = (step - 1) >> self.scale;
        if number > self.latest {
            for new in (self.latest + 1..=number).take(BUCKETS) {
                self.ring[slot(new)] = Bucket::default();
            }
            self.latest = number;
        }
        if number >= self.oldest() {
            self.ring[slot(number)].add(change);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for number in other.oldest()..=other.latest {
            self.add((number << other.scale) + 1, &other.ring[slot(number)]);
        }
    }

    /// Its periods up to `steps`. `all` are the buckets of the whole run.
    pub fn periods(&self, steps: u64, all: &[Bucket]) -> Vec<Period> {
        let buckets = (self.oldest()..=self.latest).map(|number| &self.ring[slot(number)]);
        let start = self.oldest() << self.scale;
        bucket::periods(buckets, (start, steps), self.scale, all)
    }

    fn oldest(&self) -> u64 {
        self.latest + 1 - BUCKETS as u64
    }
}

fn slot(number: u64) -> usize {
    (number % BUCKETS as u64) as usize
}
