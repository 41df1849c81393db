//! What a stretch of steps has done, as it is recorded and as it is judged.

/// A long run fills half of these or more, so a bucket is at most 1/32 of it. They take 2 KiB.
pub const BUCKETS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bucket {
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
    /// What was live at its end.
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// What it kept that is still live.
    pub surviving_bytes: u64,
    pub surviving_blocks: u64,
}

impl Bucket {
    /// A change in what is live at `step`.
    pub fn of_level(step: u64, bytes: i64, blocks: i32) -> Self {
        Self {
            net_bytes: bytes,
            net_blocks: blocks,
            moment: bytes.wrapping_mul(step as i64),
            ..Self::default()
        }
    }

    /// The same with a change in what these steps kept that is still live.
    pub fn with_survivors(self, bytes: i64, blocks: i32) -> Self {
        Self {
            surviving_bytes: bytes,
            surviving_blocks: blocks,
            ..self
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.net_bytes = self.net_bytes.wrapping_add(other.net_bytes);
        self.net_blocks = self.net_blocks.wrapping_add(other.net_blocks);
        self.moment = self.moment.wrapping_add(other.moment);
        self.surviving_bytes = self.surviving_bytes.wrapping_add(other.surviving_bytes);
        self.surviving_blocks = self.surviving_blocks.wrapping_add(other.surviving_blocks);
    }
}

/// The periods up to `steps` of some `buckets`, which each span two to the power of `scale` steps and begin
/// after step `start`. They end where `all` the run's buckets do, which gives their level.
pub fn periods<'a>(
    buckets: impl Iterator<Item = &'a Bucket> + Clone,
    (mut start, steps): (u64, u64),
    scale: u32,
    all: &[Bucket],
) -> Vec<Period> {
    let (mut whole, mut part) = (Bucket::default(), Bucket::default());
    all.iter().for_each(|bucket| whole.add(bucket));
    buckets.clone().for_each(|bucket| part.add(bucket));
    let mut bytes = whole.net_bytes.wrapping_sub(part.net_bytes);
    let mut blocks = i64::from(whole.net_blocks.wrapping_sub(part.net_blocks));
    let mut periods = Vec::new();
    for bucket in buckets {
        if start >= steps {
            break;
        }
        let end = start.saturating_add(1 << scale).min(steps);
        // A change at step `s` counts at the ends of `end + 1 - s` of the period's steps.
        let after_end = (end as i64).wrapping_add(1);
        let added = (bucket.net_bytes.wrapping_mul(after_end)).wrapping_sub(bucket.moment);
        blocks += i64::from(bucket.net_blocks);
        periods.push(Period {
            start,
            end,
            mean_bytes: bytes as f64 + added as f64 / (end - start) as f64,
            live_bytes: bytes.wrapping_add(bucket.net_bytes).max(0) as u64,
            live_blocks: blocks.max(0) as u64,
            surviving_bytes: bucket.surviving_bytes.max(0) as u64,
            surviving_blocks: bucket.surviving_blocks.max(0) as u64,
        });
        bytes = bytes.wrapping_add(bucket.net_bytes);
        start = end;
    }
    periods
}
