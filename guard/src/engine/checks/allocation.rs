//! The allocation check: no large block may be allocated after the warm-up, and no stack may keep loading modules.

use std::collections::BTreeMap;

use super::{Allocated, Checker, StepEnd};
use crate::engine::alarm::Cause;
use crate::engine::schedule::Phase;
use crate::engine::statistics::StepStatistics;
use crate::model::{Check, Layer, StackId, StepId};

/// A stack that loads a module in this many steps is a cache of kernels that misses.
const LOADING_STEPS: u64 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Allocation {
    /// What each stack has allocated in breach of the check, in each open step.
    breaches: BTreeMap<(StepId, StackId), Cause>,
    /// The latest step in which each stack loaded a module, and in how many it has.
    loads: BTreeMap<StackId, (StepId, u64)>,
}

impl Allocation {
    #[cold]
    fn keeps_loading(&mut self, stack: StackId, step: StepId) -> bool {
        let (latest, steps) = self.loads.entry(stack).or_default();
        *steps += u64::from(std::mem::replace(latest, step) != step);
        *steps >= LOADING_STEPS
    }
}

impl Checker for Allocation {
    fn check(&self) -> Check {
        Check::Allocation
    }

    fn allocated(&mut self, event: &Allocated) {
        let (first, serial) = (*event.block, event.key.serial);
        let is_new = event.phase != Phase::WarmUp && !first.marks.shrunk;
        let is_breach = is_new
            && match first.place.layer {
                Layer::Modules => self.keeps_loading(first.stack, event.key.step),
                _ => event.rules.forbids(first.place, first.size),
            };
        if is_breach {
            let none_yet = Cause::Allocation {
                first,
                serial,
                count: 0,
            };
            let cause = self.breaches.entry((event.key.step, first.stack));
            if let Cause::Allocation { count, .. } = cause.or_insert(none_yet) {
                *count += 1;
            }
        }
    }

    /// A step fails this check even if it did not run to its end.
    fn step_ended(
        &mut self,
        end: &mut StepEnd,
        _: Option<&StepStatistics>,
        causes: &mut Vec<Cause>,
    ) {
        if !self.breaches.is_empty() {
            let stacks = (end.step, StackId::NONE)..=(end.step, StackId(u32::MAX));
            let of_step = self.breaches.extract_if(stacks, |_, _| true);
            causes.extend(of_step.map(|(_, cause)| cause));
        }
    }

    fn rearm(&mut self) {
        *self = Self::default();
    }
}
