//! The spike check: no step may rise higher than any in the baseline.
//!
//! A baseline step's rise leaves out its blocks that are still live. Which blocks those are changes
//! long after the step, so each baseline step keeps just enough of its history: its live blocks in
//! order, each with the highest level between it and the next.

use std::collections::BTreeMap;

use super::{Allocated, Checker, StepEnd};
use crate::engine::alarm::Cause;
use crate::engine::schedule::Phase;
use crate::engine::statistics::{BlockKey, Serial, StepStatistics};
use crate::model::{Block, Check, Reading, SignedBytes, StepId, signed, size};

#[derive(Clone, Debug, Default)]
pub(super) struct Spike {
    steps: BTreeMap<StepId, Profile>,
    last_step: StepId,
    /// A rise that the baseline is known to have made. Frees only raise it.
    known: SignedBytes,
    stale: bool,
}

#[derive(Clone, Debug, Default)]
struct Profile {
    /// The highest level before the first live block.
    lead: SignedBytes,
    live: BTreeMap<Serial, Stretch>,
}

#[derive(Clone, Debug)]
struct Stretch {
    block: SignedBytes,
    highest: SignedBytes,
}

impl Profile {
    fn rise(&self) -> SignedBytes {
        let mut left_out = 0;
        let rises = self.live.values().map(|stretch| {
            left_out += stretch.block;
            stretch.highest - left_out
        });
        rises.fold(self.lead, SignedBytes::max)
    }
}

impl Checker for Spike {
    fn check(&self) -> Check {
        Check::Spike
    }

    fn allocated(&mut self, event: &Allocated) {
        if event.phase != Phase::Steady {
            let (block, highest) = (signed(event.block.size), event.height);
            let profile = self.steps.entry(event.key.step).or_default();
            profile
                .live
                .insert(event.key.serial, Stretch { block, highest });
            (self.last_step, self.stale) = (self.last_step.max(event.key.step), true);
        }
    }

    fn freed(&mut self, _: &Block, key: BlockKey) {
        if key.step <= self.last_step {
            self.free_in_baseline(key);
        }
    }

    fn step_ended(
        &mut self,
        end: &mut StepEnd,
        done: Option<&StepStatistics>,
        causes: &mut Vec<Cause>,
    ) {
        if let Some(done) = done.filter(|_| end.is_whole && end.phase == Phase::Steady) {
            causes.extend(self.verdict(done.rise(), end));
        }
    }

    fn total_read(&mut self, end: &mut StepEnd, reading: &Reading) -> Option<Cause> {
        if end.phase != Phase::Steady {
            let most = reading.transient.or(reading.most_transient)?;
            self.known = self.known.max(signed(most));
        }
        self.verdict(signed(reading.transient?), end)
    }

    fn rearm(&mut self) {
        *self = Self::default();
    }
}

impl Spike {
    #[cold]
    fn free_in_baseline(&mut self, key: BlockKey) {
        let Some(profile) = self.steps.get_mut(&key.step) else {
            return;
        };
        let Some(freed) = profile.live.remove(&key.serial) else {
            return;
        };
        let before = match profile.live.range_mut(..key.serial).next_back() {
            Some((_, stretch)) => &mut stretch.highest,
            None => &mut profile.lead,
        };
        *before = freed.highest.max(*before);
        if profile.live.is_empty() {
            self.known = self.known.max(profile.lead);
            self.steps.remove(&key.step);
        }
        self.stale = true;
    }

    fn verdict(&mut self, rise: SignedBytes, end: &StepEnd) -> Option<Cause> {
        let headroom = signed(end.rules.headroom(end.statistics.place)?);
        if self.stale && rise - self.known >= headroom {
            let rises = self.steps.values().map(Profile::rise);
            (self.known, self.stale) = (rises.fold(self.known, SignedBytes::max), false);
        }
        (rise - self.known >= headroom).then(|| Cause::Spike {
            rise: size(rise),
            baseline: size(self.known),
        })
    }
}
