//! The leak check: no site may keep gaining for as long as the run goes on.
//!
//! This file records what outlives each step, by stack. Only a report can tell which stacks are one
//! site, so the check hands over their [`Survivors`] to be merged and then judged by the criterion.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::old_frees::OldFrees;
use super::{Allocated, Checker, StepEnd};
use crate::config::Rules;
use crate::engine::alarm::{Cause, Severity};
use crate::engine::criterion::{Kept, Level, SET_UP_STEPS, Seen, Survivors, Verdict};
use crate::engine::schedule::Span;
use crate::engine::statistics::{BlockKey, Statistics, StepStatistics};
use crate::engine::step_map::StepMap;
use crate::model::{Block, Check, Reading, Size, StackId};

#[derive(Clone, Debug, Default)]
pub(super) struct Leak {
    /// The live blocks of the steps that have yet to end.
    young: StepMap<ByStack>,
    /// An empty table for the next step, so that a loop need not grow a new one each time.
    spare: ByStack,
    /// Frees of other blocks wait for a step to end, so that tidying up after the last hides no leak.
    frees: Vec<(BlockKey, Size)>,
    old_frees: OldFrees,
    total: Option<Level>,
}

type ByStack = FxHashMap<(StackId, Seen), Kept>;

/// Whether a block is from the set-up, or from before it.
fn is_old(key: BlockKey, span: Span) -> bool {
    (span.position(key.step)).is_none_or(|born| born <= SET_UP_STEPS)
}

impl Leak {
    fn claim_old_frees(&mut self, young: &ByStack, span: Span) {
        let mut own = FxHashMap::<StackId, Size>::default();
        for &(key, size) in self.frees.iter().filter(|it| !is_old(it.0, span)) {
            *own.entry(key.stack).or_default() += size;
        }
        for ((stack, _), &kept) in young {
            (self.old_frees).claim(kept, own.get(stack).copied().unwrap_or_default());
        }
    }
}

impl Checker for Leak {
    fn check(&self) -> Check {
        Check::Leak
    }

    fn allocated(&mut self, Allocated { block, key, .. }: &Allocated) {
        let seen = Seen::of(block.place, block.size);
        let spare = || std::mem::take(&mut self.spare);
        let young = self.young.get_or_insert_with(key.step, spare);
        let kept = young.entry((key.stack, seen)).or_default();
        kept.bytes += block.size;
        kept.blocks += 1;
    }

    fn freed(&mut self, block: &Block, key: BlockKey) {
        let seen = Seen::of(block.place, block.size);
        let young = self.young.get_mut(key.step);
        match young.map(|young| young.entry((key.stack, seen))) {
            Some(Entry::Occupied(kept)) if kept.get().blocks == 1 => drop(kept.remove()),
            Some(Entry::Occupied(mut kept)) => {
                kept.get_mut().bytes -= block.size;
                kept.get_mut().blocks -= 1;
            }
            _ => self.frees.push((key, block.size)),
        }
    }

    fn freed_from_before(&mut self, block: &Block) {
        self.old_frees.add(block.size);
    }

    fn step_ended(&mut self, end: &mut StepEnd, _: Option<&StepStatistics>, _: &mut Vec<Cause>) {
        // The next step takes over the number of a discarded one, and its blocks.
        if end.span.latest < end.step {
            return;
        }
        for &(key, size) in &self.frees {
            let born = end.span.position(key.step);
            if let Some(born) = born {
                let seen = Seen::of(end.statistics.place, size);
                let survivors = end
                    .statistics
                    .stack(key.stack)
                    .survivors
                    .get_or_insert_default();
                survivors.freed(born, end.span.steps(), size, seen);
            }
            if is_old(key, end.span) {
                self.old_frees.add(size);
            }
        }
        if let Some(mut young) = self.young.remove(end.step) {
            if !self.old_frees.is_empty() {
                self.claim_old_frees(&young, end.span);
            }
            for ((stack, seen), kept) in young.drain() {
                if let Some(born) = end.span.position(end.step) {
                    let replaced = self.old_frees.share_of(kept);
                    let usage = end.statistics.stack(stack);
                    let allocations = usage.allocations - usage.in_set_up;
                    let survivors = usage.survivors.get_or_insert_default();
                    survivors.kept(born, kept, seen, replaced, allocations);
                }
            }
            self.spare = young;
        }
        self.frees.clear();
        if !self.old_frees.is_empty() {
            self.old_frees = OldFrees::default();
        }
    }

    fn total_read(&mut self, end: &mut StepEnd, reading: &Reading) -> Option<Cause> {
        end.span.position(end.step)?;
        self.total.get_or_insert_default().read(end.span, reading);
        None
    }

    fn look_back(
        &self,
        span: Span,
        severity: Severity,
        statistics: &Statistics,
        rules: &Rules,
    ) -> Option<Cause> {
        let least = rules.large(statistics.place);
        // Many found steps may pass between two readings, so the total has not stood still since the last.
        let known = |it: &Level| it.read_in().filter(|_| rules.finds_steps).unwrap_or(span);
        let of_total = self.total.as_ref().map(|it| it.verdict(known(it), least));
        let is_worth_a_look = match of_total {
            Some(verdict) => verdict != Verdict::Healthy,
            None => {
                statistics
                    .all_survivors()
                    .map(Survivors::bytes)
                    .sum::<Size>()
                    >= least
            }
        };
        is_worth_a_look.then_some(Cause::Leak {
            span,
            of_total,
            severity,
        })
    }

    /// It has no baseline to take again, and to forget its past would hide a leak across epochs.
    fn rearm(&mut self) {}
}
