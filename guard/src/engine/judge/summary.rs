//! What sessions and reports read of a judge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Judge;
use crate::config::Rules;
use crate::engine::criterion::LEAST_STEPS;
use crate::engine::schedule::Phase;
use crate::engine::stack_usage::StackUsage;
use crate::model::{
    Allowed, Check, Place, Role, SiteUsage, Size, StackId, StepId, Usage, WarmUp, size,
};

impl Judge {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn warm_up(&self) -> &WarmUp {
        &self.warm_up
    }

    /// Hands the warm-up to the last report. It lists every call of the baseline, and so is too large to copy.
    pub fn take_warm_up(&mut self) -> WarmUp {
        std::mem::take(&mut self.warm_up)
    }

    /// Oldest first.
    pub fn open_steps(&self) -> Vec<StepId> {
        let mut steps: Vec<_> = self.open.iter().map(|(step, _)| step).collect();
        steps.sort_unstable();
        steps
    }

    pub fn ended_steps(&self) -> u64 {
        self.ended
    }

    /// The ended steps that were in no warm-up.
    pub fn steady_steps(&self) -> u64 {
        self.ended - self.warm
    }

    /// The ended steps to which at least one check applied.
    pub fn judged_steps(&self) -> u64 {
        let is_too_short = self.rules.applies(Check::Leak) && self.span.steps() < LEAST_STEPS;
        if is_too_short { 0 } else { self.judged }
    }

    /// How many steps end before the first to which a check applies.
    #[inline]
    pub fn unjudged_steps(&self) -> u64 {
        match self.first_judged_phase() {
            _ if self.rules.applies(Check::Leak) => {
                self.span.origin.saturating_add(LEAST_STEPS - 1)
            }
            Phase::Steady => self.schedule.baseline_until,
            _ => self.schedule.warm_until,
        }
    }

    /// How many steps have ended since the warm-up, once it is over.
    #[inline]
    pub fn steps_since_warm_up(&self) -> Option<u64> {
        self.ended.checked_sub(self.schedule.warm_until)
    }

    /// The live bytes of the guard's blocks in a place.
    pub fn live(&self, place: Place) -> Size {
        let state = self.places.iter().find(|it| it.statistics.place == place);
        state.map_or(Size::ZERO, |it| size(it.statistics.live))
    }

    /// The number of the guard's blocks that are live, in all places.
    pub fn live_blocks(&self) -> u64 {
        self.next_serial.0.saturating_sub(self.freed)
    }

    /// How many sizes the stacks have asked for that have kept several blocks and freed none.
    pub fn sizes_kept(&self) -> usize {
        let piles_up = |it: &StackUsage| {
            it.survivors
                .iter()
                .any(|it| it.blocks() > 2 && it.frees_none())
        };
        let stacks = self
            .places
            .iter()
            .flat_map(|it| it.statistics.stacks(piles_up));
        BTreeSet::from_iter(stacks.flat_map(|it| it.later_sizes.values)).len()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let states = self.places.iter().chain(&self.totals);
        let mut usage: Vec<_> = states.map(|state| state.statistics.usage()).collect();
        let is_shown =
            |it: Place| it.counts_graphs() || !(it.counts_objects() || it.is_remainder());
        usage.retain(|usage| usage.peak > Size::ZERO && is_shown(usage.place));
        usage.sort_by_key(|usage| usage.place);
        usage
    }

    /// What each place's stacks have of its usage.
    pub fn into_usage_by_stack(self) -> BTreeMap<Place, Vec<(StackId, SiteUsage)>> {
        let places = self.places.into_iter();
        places
            .map(|mut it| (it.statistics.place, it.statistics.usage_by_stack()))
            .collect()
    }

    pub fn allowed(&self) -> Vec<Allowed> {
        let allowed = |(reason, &(allocations, bytes)): (&Arc<str>, _)| Allowed {
            reason: reason.to_string(),
            allocations,
            bytes,
        };
        self.allowed.iter().map(allowed).collect()
    }

    /// The places where the driver's pool refilled in more than one step after the warm-up.
    pub fn refilling(&self) -> impl Iterator<Item = Place> {
        let often = self.refills.iter().filter(|&(_, &steps)| steps > 1);
        often.map(|(&place, _)| place)
    }
}
