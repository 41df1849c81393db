//! The allocation check: no large block may be allocated after the warm-up.

use std::collections::BTreeMap;

use super::{Allocated, Checker, StepEnd};
use crate::engine::alarm::Cause;
use crate::engine::schedule::Phase;
use crate::engine::statistics::StepStatistics;
use crate::model::{Check, StackId, StepId};

/// What each stack has allocated in breach of the check, in each open step.
#[derive(Clone, Debug, Default)]
pub(super) struct Allocation(BTreeMap<(StepId, StackId), Cause>);

impl Checker for Allocation {
    fn check(&self) -> Check {
        Check::Allocation
    }

    fn allocated(&mut self, event: &Allocated) {
        let (first, serial) = (*event.block, event.key.serial);
        let is_new = event.phase != Phase::WarmUp && !first.marks.shrunk;
        if is_new && event.rules.forbids(first.place, first.size) {
            let none_yet = Cause::Allocation {
                first,
                serial,
                count: 0,
            };
            let cause = self.0.entry((event.key.step, first.stack));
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
        if !self.0.is_empty() {
            let stacks = (end.step, StackId::NONE)..=(end.step, StackId(u32::MAX));
            let of_step = self.0.extract_if(stacks, |_, _| true);
            causes.extend(of_step.map(|(_, cause)| cause));
        }
    }

    fn rearm(&mut self) {
        self.0.clear();
    }
}
