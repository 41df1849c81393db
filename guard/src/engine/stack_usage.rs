//! What one call stack has allocated in one place. These statistics explain an alarm.

use super::criterion::Survivors;
use crate::model::{
    Block, Provenance, SignedBytes, SiteUsage, Size, StackId, StepId, Worker, signed, size,
};

/// The first few distinct values, so that evidence takes bounded memory.
#[derive(Clone, Debug)]
pub(crate) struct FirstFew<T> {
    pub values: Vec<T>,
    /// Whether there were others.
    pub more: bool,
}

impl<T> Default for FirstFew<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            more: false,
        }
    }
}

impl<T: Clone + PartialEq> FirstFew<T> {
    const LIMIT: usize = 8;

    #[inline(never)]
    pub fn add(&mut self, value: &T) {
        if self.more || self.values.contains(value) {
            return;
        }
        if self.values.len() < Self::LIMIT {
            self.values.push(value.clone());
        } else {
            self.more = true;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.values.iter().for_each(|value| self.add(value));
        self.more |= other.more;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub bytes: SignedBytes,
    pub blocks: u64,
}

impl Footprint {
    #[inline]
    pub fn of(block: &Block) -> Self {
        let (bytes, blocks) = (signed(block.size), 1);
        Self { bytes, blocks }
    }
}

impl std::ops::AddAssign for Footprint {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }
}

impl std::ops::SubAssign for Footprint {
    fn sub_assign(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.blocks = self.blocks.saturating_sub(other.blocks);
    }
}

/// The latest moments in a place at which each stack's bytes are wanted. A stack notes what it held at
/// each just before it next changes, so that none needs a pass over all stacks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    pub now: Time,
    /// The ticks of the latest step's start, the latest whole step's end, the run's peak, and the peak
    /// that the peak check has yet to judge.
    pub start: u64,
    pub end: u64,
    pub run_peak: u64,
    pub new_peak: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Time {
    ticks: u64,
    /// A step's own peak moves with most allocations, so it has a count to itself.
    pub step_peaks: u64,
}

impl Moments {
    #[inline]
    pub fn tick(&mut self) -> u64 {
        self.now.ticks += 1;
        self.now.ticks
    }
}

/// How the largest of a stack's blocks has grown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Growth {
    largest: Size,
    latest_gain: Size,
    /// How many gains were the same as the one before, and how many were not.
    even: u32,
    uneven: u32,
}

impl Growth {
    fn note(&mut self, size: Size) {
        if size > self.largest {
            let gain = size - std::mem::replace(&mut self.largest, size);
            let count = match std::mem::replace(&mut self.latest_gain, gain) == gain {
                true => &mut self.even,
                false => &mut self.uneven,
            };
            *count = count.saturating_add(1);
        }
    }

    fn gains(&self) -> u32 {
        self.even.saturating_add(self.uneven)
    }

    /// The optimiser may give a short loop's passes a stack each. Two that take turns then seem even by themselves,
    /// though one adds a prompt and the other a token.
    fn merge(&mut self, other: Self) {
        let gain = self.latest_gain.get();
        let lead = self.largest.get().abs_diff(other.largest.get());
        let take_turns = self.is_even() && other.is_even() && other.latest_gain.get() == gain;
        *self = std::cmp::max_by_key(*self, other, Self::gains);
        if take_turns && !lead.saturating_mul(2).is_multiple_of(gain) {
            self.uneven = self.gains();
        }
    }

    /// Whether it has always gained the same, but for its first block and one prompt.
    pub fn is_even(self) -> bool {
        self.uneven <= 4 && self.even > self.uneven
    }
}

/// In this order, a steady step's allocations and frees touch only the first few cache lines.
#[derive(Clone, Debug, Default)]
#[repr(C, align(64))]
pub(crate) struct StackUsage {
    pub live: Footprint,
    noted: Time,
    /// What is live of the latest step in which it allocated.
    pub(super) latest: (StepId, Footprint),
    pub allocations: u64,
    pub last_size: Size,
    /// What it held at the start and at the peak of the latest step.
    pub at_start: Footprint,
    pub at_peak: Footprint,
    /// What it held at the latest whole step's end.
    pub at_end: SignedBytes,
    /// What it held when the place's level was last set.
    pub baseline: Footprint,
    /// The step since which it has held more than `baseline`.
    pub rising_since: StepId,
    pub later_sizes: FirstFew<Size>,
    /// What is live of the other steps that are still open. Each of those knows its own part.
    pub(super) overlapped: Footprint,
    pub captured: bool,
    pub stack: StackId,
    /// What it held at the end of the baseline, which need not be the step that set the level.
    pub settled: Footprint,
    /// What it held at the run's peak, and at the peak that the peak check judges.
    pub at_run_peak: Footprint,
    pub at_new_peak: Footprint,
    /// The most that it added to the peak of a baseline step and freed again.
    pub baseline_rise: SignedBytes,
    pub first_step: StepId,
    /// Everything that it allocated in the warm-up, and how many of those blocks outlived it.
    pub warm_up: Footprint,
    pub warm_up_kept: u64,
    pub warm_up_sizes: FirstFew<Size>,
    pub workers: FirstFew<Worker>,
    pub labels: FirstFew<String>,
    /// Whether it allocated one size twice before it freed anything.
    pub size_recurs: bool,
    pub growth: Growth,
    /// Those of its allocations that a guard has found to be set-up.
    pub(super) in_set_up: u64,
    /// The leak check's record, once a block has outlived its step.
    pub survivors: Option<Box<Survivors>>,
}

impl StackUsage {
    #[cold]
    pub(super) fn new(stack: StackId, first_step: StepId) -> Self {
        Self {
            stack,
            first_step,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn note(&mut self, moments: &Moments) {
        let Time { ticks, step_peaks } = self.noted;
        if ticks != moments.now.ticks {
            if ticks < moments.start {
                self.at_start = self.live;
            }
            if ticks < moments.end {
                self.at_end = self.live.bytes;
            }
            if ticks < moments.new_peak {
                self.at_new_peak = self.live;
            }
            if ticks < moments.run_peak {
                self.at_run_peak = self.live;
            }
        }
        if step_peaks != moments.now.step_peaks {
            self.at_peak = self.live;
        }
        self.noted = moments.now;
    }

    /// What is live of the steps that have ended. The blocks of calls in flight may yet be freed in time.
    pub(super) fn kept(&self, is_open: impl Fn(StepId) -> bool) -> Footprint {
        let mut kept = self.live;
        kept -= self.overlapped;
        if is_open(self.latest.0) {
            kept -= self.latest.1;
        }
        kept
    }

    /// Leaves out the calls in flight.
    pub(super) fn settle(&mut self, is_open: impl Fn(StepId) -> bool) {
        let kept = self.kept(is_open);
        self.allocations -= self.live.blocks - kept.blocks;
        self.live = kept;
    }

    #[inline]
    pub(super) fn allocate(
        &mut self,
        block: &Block,
        step: StepId,
        warming_up: bool,
        provenance: Provenance,
    ) {
        let added = Footprint::of(block);
        if self.live.bytes <= self.baseline.bytes {
            self.rising_since = step;
        }
        if self.allocations == self.live.blocks && !self.size_recurs {
            let mut seen = self
                .warm_up_sizes
                .values
                .iter()
                .chain(&self.later_sizes.values);
            self.size_recurs = seen.any(|&size| size == block.size);
        }
        self.live += added;
        self.latest.1 += added;
        self.allocations += 1;
        let is_repeat = std::mem::replace(&mut self.last_size, block.size) == block.size;
        self.captured |= block.marks.captured;
        if !is_repeat {
            self.growth.note(block.size);
        }
        if warming_up {
            self.warm_up += added;
            self.warm_up_sizes.add(&block.size);
        } else {
            if !is_repeat || self.later_sizes.values.is_empty() {
                self.later_sizes.add(&block.size);
            }
            provenance.worker.inspect(|worker| self.workers.add(worker));
        }
        if let Some(label) = provenance.label.filter(|_| !self.labels.more) {
            self.labels.add(&label.to_owned());
        }
    }

    /// Whether all that it has allocated came in one step, and is still live.
    pub fn has_allocated_once(&self) -> bool {
        self.latest.0 == self.first_step && self.allocations == self.live.blocks
    }

    /// Whether it has replaced its blocks with larger ones in each step up to `step`.
    pub fn swells_until(&self, step: StepId) -> bool {
        let sizes = &self.later_sizes.values;
        self.latest.0 == step
            && self.allocations > step.0.saturating_sub(self.first_step.0)
            && self.allocations >= 2 * self.live.blocks
            && self.live.bytes > self.baseline.bytes
            && sizes.len() > 1
            && sizes.iter().chain([&self.last_size]).is_sorted()
    }

    pub(super) fn steady_allocations(&self) -> u64 {
        self.allocations - self.warm_up.blocks
    }

    /// Its statistics for the guard's report, still without a name.
    pub(super) fn summary(&self) -> SiteUsage {
        SiteUsage {
            at_peak: size(self.at_run_peak.bytes),
            blocks_at_peak: self.at_run_peak.blocks,
            kept: size(self.at_end),
            allocations: self.steady_allocations(),
            ..SiteUsage::default()
        }
    }

    /// What it has gained: since the place's level was set, or over the run under `no_leak`.
    pub fn gain(&self) -> SignedBytes {
        match &self.survivors {
            Some(survivors) => signed(survivors.bytes()),
            None => self.live.bytes - self.baseline.bytes,
        }
    }

    /// Adds another stack of the same site: the optimiser can give one line several stacks.
    pub fn merge(&mut self, other: &Self) {
        if other.gain() > self.gain() {
            self.rising_since = other.rising_since;
            self.last_size = other.last_size;
        }
        self.growth.merge(other.growth);
        self.live += other.live;
        self.baseline += other.baseline;
        self.settled += other.settled;
        self.at_start += other.at_start;
        self.at_peak += other.at_peak;
        self.at_end += other.at_end;
        self.at_run_peak += other.at_run_peak;
        self.at_new_peak += other.at_new_peak;
        self.baseline_rise = self.baseline_rise.max(other.baseline_rise);
        self.first_step = self.first_step.min(other.first_step);
        self.allocations += other.allocations;
        self.warm_up += other.warm_up;
        self.warm_up_kept += other.warm_up_kept;
        self.warm_up_sizes.merge(&other.warm_up_sizes);
        self.later_sizes.merge(&other.later_sizes);
        self.workers.merge(&other.workers);
        self.labels.merge(&other.labels);
        self.captured |= other.captured;
        self.size_recurs |= other.size_recurs;
        if let Some(survivors) = &other.survivors {
            self.survivors.get_or_insert_default().merge(survivors);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_stacks_that_take_turns_grow_evenly_only_if_each_adds_the_same() {
        let growth = |first: u64| {
            let mut growth = Growth::default();
            (0..20).for_each(|turn| growth.note(Size::kib(first + 10 * turn)));
            growth
        };
        for (lead, is_even) in [(0, true), (5, true), (10, true), (2, false), (8, false)] {
            let mut both = growth(100);
            both.merge(growth(100 + lead));
            assert_eq!(both.is_even(), is_even, "{lead}");
        }
    }
}
