//! The baseline's largest rise, leaving out its blocks that are still live.
//!
//! Which blocks those are changes long after the step, so each baseline step keeps just enough of
//! its history: its live blocks in order, each with the highest level between it and the next.

use std::collections::BTreeMap;

use super::block::Serial;
use super::{Claim, Level, StepId};

#[derive(Clone, Debug, Default)]
pub(super) struct Rises {
    steps: BTreeMap<StepId, Profile>,
    last_step: StepId,
    /// A rise that the baseline is known to have made. Frees only raise it.
    known: Level,
    stale: bool,
}

#[derive(Clone, Debug, Default)]
struct Profile {
    /// The highest level before the first live block.
    lead: Level,
    live: BTreeMap<Serial, Stretch>,
}

#[derive(Clone, Debug)]
struct Stretch {
    block: Level,
    highest: Level,
}

impl Profile {
    fn rise(&self) -> Level {
        let mut left_out = 0;
        let rises = self.live.values().map(|stretch| {
            left_out += stretch.block;
            stretch.highest - left_out
        });
        rises.fold(self.lead, Level::max)
    }
}

impl Rises {
    /// A block of a baseline step took that step's level to `highest`.
    #[cold]
    pub fn allocate(&mut self, claim: Claim, block: Level, highest: Level) {
        self.last_step = self.last_step.max(claim.step);
        let profile = self.steps.entry(claim.step).or_default();
        profile
            .live
            .insert(claim.serial, Stretch { block, highest });
        self.stale = true;
    }

    #[inline]
    pub fn free(&mut self, claim: Claim) {
        if claim.step <= self.last_step {
            self.free_in_baseline(claim);
        }
    }

    #[cold]
    fn free_in_baseline(&mut self, claim: Claim) {
        let Some(profile) = self.steps.get_mut(&claim.step) else {
            return;
        };
        let Some(freed) = profile.live.remove(&claim.serial) else {
            return;
        };
        let before = match profile.live.range_mut(..claim.serial).next_back() {
            Some((_, stretch)) => &mut stretch.highest,
            None => &mut profile.lead,
        };
        *before = freed.highest.max(*before);
        if profile.live.is_empty() {
            self.known = self.known.max(profile.lead);
            self.steps.remove(&claim.step);
        }
        self.stale = true;
    }

    /// The baseline's largest rise, if `rise` exceeds it by `headroom`.
    pub fn exceeded_by(&mut self, rise: Level, headroom: Level) -> Option<Level> {
        if self.stale && rise - self.known >= headroom {
            self.known = self
                .steps
                .values()
                .map(Profile::rise)
                .fold(self.known, Level::max);
            self.stale = false;
        }
        (rise - self.known >= headroom).then_some(self.known)
    }
}
