//! One guard's statistics for one place, which every check may read.

use rustc_hash::FxHashMap;

use super::criterion::Survivors;
use super::schedule::Phase;
use super::stack_usage::{Footprint, Moments, StackUsage};
use super::step_map::StepMap;
use crate::model::{
    Block, Place, Provenance, SignedBytes, SiteUsage, Size, StackId, StepId, Usage, signed, size,
};

/// Says where a guard counts a block that one of its steps allocated. The block's free brings it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockKey {
    pub step: StepId,
    pub(super) serial: Serial,
    /// The position of the block's place among the guard's.
    pub(super) place: u32,
    pub stack: StackId,
}

/// A guard numbers its blocks in the order of their allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub u64);

#[derive(Clone, Debug)]
pub(super) struct Statistics {
    pub place: Place,
    /// The live bytes of all the guard's steps, open ones included.
    pub live: SignedBytes,
    run_peak: Peak,
    /// The highest since the peak check last raised an alarm. It is never above the run's.
    pub new_peak: Peak,
    /// What was live at the latest whole step's end.
    at_end: SignedBytes,
    open: StepMap<StepStatistics>,
    /// The part of `live` that the open steps have allocated.
    in_flight: SignedBytes,
    stacks: Vec<StackUsage>,
    positions: FxHashMap<StackId, u32>,
    moments: Moments,
}

/// The most that was live at once, and the step that brought it about.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Peak {
    pub bytes: SignedBytes,
    pub step: StepId,
}

/// What one step has done in a place.
#[derive(Clone, Debug, Default)]
pub(super) struct StepStatistics {
    /// The live bytes, less those at the step's start.
    level: SignedBytes,
    /// The same for the rise: a freed block from before the guard takes back what it has risen.
    height: SignedBytes,
    peak: SignedBytes,
    /// The step's own blocks that are live.
    own: SignedBytes,
    freed_from_before: SignedBytes,
    /// Its live blocks by the position of their stack, where another step has used that stack since.
    overlapped: FxHashMap<usize, Footprint>,
}

impl StepStatistics {
    #[inline]
    fn lower(&mut self, bytes: SignedBytes) {
        self.level -= bytes;
        self.height -= bytes;
    }

    /// How much of what the step kept has only replaced blocks from before the guard.
    pub fn offset(&self) -> SignedBytes {
        self.freed_from_before.min(self.level.max(0))
    }

    /// The baseline leaves out the blocks that replaced older ones, since they are still live.
    pub fn rise(&self) -> SignedBytes {
        self.peak - self.offset()
    }
}

impl Statistics {
    pub fn new(place: Place) -> Self {
        let (open, stacks, positions, moments) = Default::default();
        Self {
            place,
            live: 0,
            run_peak: Peak::default(),
            new_peak: Peak::default(),
            at_end: 0,
            open,
            in_flight: 0,
            stacks,
            positions,
            moments,
        }
    }

    #[inline]
    fn step(&mut self, step: StepId) -> &mut StepStatistics {
        self.open.get_or_insert_with(step, || {
            self.moments.start = self.moments.tick();
            self.moments.now.step_peaks += 1;
            StepStatistics::default()
        })
    }

    /// The position of a stack, which is new if `step` is the first in which it allocates.
    #[inline(always)]
    fn position(&mut self, stack: StackId, step: StepId) -> usize {
        let known = self.positions.get(&stack).map(|&it| it as usize);
        known.unwrap_or_else(|| self.add_stack(stack, step))
    }

    #[cold]
    fn add_stack(&mut self, stack: StackId, step: StepId) -> usize {
        // There are no more positions than stacks, whose numbers are as wide.
        self.positions.insert(stack, self.stacks.len() as u32);
        self.stacks.push(StackUsage::new(stack, step));
        self.stacks.len() - 1
    }

    /// Makes `step` the latest of a stack, before it allocates there.
    #[inline]
    fn turn_to(&mut self, position: usize, step: StepId) {
        let stack = &mut self.stacks[position];
        let (earlier, live) = std::mem::replace(&mut stack.latest, (step, Footprint::default()));
        if let Some(earlier) = self.open.get_mut(earlier).filter(|_| live.blocks > 0) {
            earlier.overlapped.insert(position, live);
            stack.overlapped += live;
        }
        if stack.overlapped.blocks > 0 {
            let own = self.open.get_mut(step);
            let own = own.and_then(|it| it.overlapped.remove(&position));
            stack.latest.1 = own.unwrap_or_default();
            stack.overlapped -= stack.latest.1;
            if stack.kept(|_| true).bytes <= stack.baseline.bytes {
                stack.rising_since = step;
            }
        }
    }

    /// Counts a block, and returns how far its step has now risen.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        block: &Block,
        key: BlockKey,
        phase: Phase,
        provenance: Provenance,
    ) -> SignedBytes {
        let bytes = signed(block.size);
        let step = self.step(key.step);
        step.level += bytes;
        step.height += bytes;
        step.own += bytes;
        let (height, is_peak) = (step.height, step.height > step.peak);
        step.peak = step.peak.max(height);
        self.live += bytes;
        self.in_flight += bytes;
        let position = self.position(key.stack, key.step);
        if self.stacks[position].latest.0 != key.step {
            self.turn_to(position, key.step);
        }
        let stack = &mut self.stacks[position];
        stack.note(&self.moments);
        stack.allocate(block, key.step, phase == Phase::WarmUp, provenance);
        self.moments.now.step_peaks += u64::from(is_peak);
        self.reach(self.live, key.step);
        height
    }

    /// Notes that this much is in use now.
    #[inline]
    pub fn reach(&mut self, bytes: SignedBytes, step: StepId) {
        if bytes > self.new_peak.bytes {
            (self.new_peak, self.moments.new_peak) = (Peak { bytes, step }, self.moments.tick());
            if bytes > self.run_peak.bytes {
                (self.run_peak, self.moments.run_peak) = (self.new_peak, self.moments.new_peak);
            }
        }
    }

    /// Notes that a step has run to its end.
    #[inline]
    pub fn note_end(&mut self) {
        (self.at_end, self.moments.end) = (self.live, self.moments.tick());
    }

    /// Whether a step has touched this place and not yet closed.
    pub fn is_open(&self, step: StepId) -> bool {
        self.open.contains(step)
    }

    /// `during` gives the open step whose level the free lowers, if the block's own step has ended.
    #[inline]
    pub fn free(&mut self, block: &Block, key: BlockKey, during: impl FnOnce() -> Option<StepId>) {
        let (freed, position) = (Footprint::of(block), self.position(key.stack, key.step));
        self.live -= freed.bytes;
        let stack = &mut self.stacks[position];
        stack.note(&self.moments);
        stack.live -= freed;
        if stack.latest.0 == key.step {
            stack.latest.1 -= freed;
        }
        if let Some(own) = self.open.get_mut(key.step) {
            own.lower(freed.bytes);
            own.own -= freed.bytes;
            self.in_flight -= freed.bytes;
            if stack.latest.0 != key.step
                && let Some(overlapped) = own.overlapped.get_mut(&position)
            {
                *overlapped -= freed;
                stack.overlapped -= freed;
            }
        } else if let Some(step) = during() {
            self.step(step).lower(freed.bytes);
        }
    }

    pub fn free_from_before(&mut self, block: &Block, step: StepId) {
        let step = self.step(step);
        step.freed_from_before += signed(block.size);
        step.height -= signed(block.size).min(step.height.max(0));
    }

    /// The live bytes of the steps that have ended. Those of open steps may yet be freed in time.
    pub fn kept(&self) -> SignedBytes {
        self.live - self.in_flight
    }

    /// Closes a step and returns its statistics, if it touched this place.
    #[inline]
    pub fn close(&mut self, step: StepId) -> Option<StepStatistics> {
        let closed = self.open.remove(step)?;
        self.in_flight -= closed.own;
        for (&position, &live) in &closed.overlapped {
            self.stacks[position].overlapped -= live;
        }
        Some(closed)
    }

    /// Adds a step that has just closed to each stack's baseline.
    #[cold]
    pub fn extend_baseline(&mut self, phase: Phase) {
        for stack in &mut self.stacks {
            stack.note(&self.moments);
            let transient = stack.at_peak.bytes - stack.at_start.bytes.max(stack.live.bytes);
            stack.baseline_rise = stack.baseline_rise.max(transient);
            stack.settled = stack.kept(|step| self.open.contains(step));
            if phase == Phase::WarmUp {
                stack.warm_up_kept = stack.settled.blocks;
            }
        }
    }

    /// Makes what each stack holds now the level that its growth is measured from.
    pub fn rebase(&mut self) {
        for stack in &mut self.stacks {
            stack.baseline = stack.kept(|step| self.open.contains(step));
            stack.settled = stack.baseline;
        }
    }

    pub fn rearm(&mut self) {
        self.stacks.iter_mut().for_each(|it| it.baseline_rise = 0);
    }

    /// A stack that has allocated here.
    pub fn stack(&mut self, stack: StackId) -> &mut StackUsage {
        &mut self.stacks[self.positions[&stack] as usize]
    }

    pub fn end_set_up(&mut self) {
        self.forget_survivors();
        (self.stacks.iter_mut()).for_each(|it| it.in_set_up = it.allocations);
    }

    pub fn forget_survivors(&mut self) {
        self.stacks.iter_mut().for_each(|it| it.survivors = None);
    }

    /// Whether the stacks have together passed their highs at earlier looks by `least`. If so, this is a look.
    pub fn has_gained_since_look(&mut self, least: Size) -> bool {
        let gain: Size = self.all_survivors().map(Survivors::gain_since_look).sum();
        if gain >= least {
            let survivors = self.stacks.iter_mut().flat_map(|it| &mut it.survivors);
            survivors.for_each(|it| it.note_look());
        }
        gain >= least
    }

    pub fn all_survivors(&self) -> impl Iterator<Item = &Survivors> {
        self.stacks.iter().filter_map(|it| it.survivors.as_deref())
    }

    /// A copy of the stacks that `matters` picks.
    pub fn stacks(&self, matters: impl Fn(&StackUsage) -> bool) -> Vec<StackUsage> {
        let mut stacks = Vec::from_iter(self.stacks.iter().filter(|it| matters(it)).cloned());
        stacks.iter_mut().for_each(|it| it.note(&self.moments));
        stacks.sort_by_key(|usage| usage.stack);
        stacks
    }

    /// The same without the blocks of open steps.
    pub fn settled_stacks(&self, matters: impl Fn(&StackUsage) -> bool) -> Vec<StackUsage> {
        let mut stacks = self.stacks(matters);
        stacks
            .iter_mut()
            .for_each(|it| it.settle(|step| self.open.contains(step)));
        stacks
    }

    /// Without its sites.
    pub fn usage(&self) -> Usage {
        Usage {
            place: self.place,
            live: size(self.live),
            peak: size(self.run_peak.bytes),
            peak_step: self.run_peak.step.0,
            kept: size(self.at_end),
            allocations: self.stacks.iter().map(StackUsage::steady_allocations).sum(),
            sites: Vec::new(),
        }
    }

    /// The statistics of each stack that has a part in the usage.
    pub fn usage_by_stack(&mut self) -> Vec<(StackId, SiteUsage)> {
        self.stacks.iter_mut().for_each(|it| it.note(&self.moments));
        let stacks = self.stacks.iter().map(|it| (it.stack, it.summary()));
        stacks.filter(|it| it.1 != SiteUsage::default()).collect()
    }
}
