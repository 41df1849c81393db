//! The check that a wrapping allocator makes before it allocates.

use smallvec::SmallVec;

use super::core::{self, Core};
use super::{audience, backlog, journal};
use crate::engine::{Block, Finding, Marks, StepId};
use crate::sync::Sight;
use crate::{OnViolation, Place, Size, stack};

/// Panics if a guard that panics would fail this allocation.
#[inline(never)]
pub(crate) fn admit(place: Place, size: Size) {
    if Sight::current() != Sight::Everything || std::thread::panicking() {
        return;
    }
    let blind = Sight::Nothing.limit();
    let objectors: SmallVec<[_; 1]> = audience::with(|audience| {
        let objectors = audience.visits().filter(|&(guard, step, visitor)| {
            guard.settings.on_violation == OnViolation::Panic
                && guard.settings.rules.forbids(place, size)
                && (guard.state.lock().open(step))
                    .is_some_and(|open| open.exemption(visitor).is_none())
        });
        objectors
            .map(|(guard, step, visitor)| (guard.clone(), step, visitor.is_some()))
            .collect()
    });
    drop(blind);
    for (guard, step, on_worker) in objectors {
        if let Some(finding) = objection(&guard, step, place, size) {
            guard.refuse(finding, on_worker);
        }
    }
}

/// The finding that the allocation would be, unless the step is part of the warm-up.
fn objection(guard: &Core, step: StepId, place: Place, size: Size) -> Option<Finding> {
    let _blind = Sight::Nothing.limit();
    backlog::settle_for(guard);
    let block = Block {
        place,
        size,
        stack: stack::capture(),
        marks: Marks::default(),
        epoch: core::epoch(),
    };
    let mut turn = journal::turn();
    let finding = guard.state.lock().judge.as_mut()?.refuse(step, &block)?;
    turn.refusing(guard, step, &block);
    Some(finding)
}
