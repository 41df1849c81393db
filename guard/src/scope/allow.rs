//! Exempts the allocations of a stretch of code.

use std::sync::Arc;

use super::context::{self, Entered, Frame};
use super::core::Core;
use super::meters::Total;
use crate::engine::StepId;

/// An open step that an `allow` has marked.
struct Marked {
    guard: Arc<Core>,
    step: StepId,
    outer_reason: Option<Arc<str>>,
    before: Vec<Total>,
}

/// Marks the steps that are open on this thread, so a guard that starts inside still judges its own.
/// With none open, it covers whatever the thread goes on to do.
pub(crate) fn allow<R>(reason: &str, work: impl FnOnce() -> R) -> R {
    let reason: Arc<str> = reason.into();
    let steps = context::with(|context| {
        context
            .steps()
            .map(|(guard, step)| (guard.clone(), step))
            .collect()
    });
    let steps: Vec<_> = steps.unwrap_or_default();
    let _entered = steps
        .is_empty()
        .then(|| Entered::new(|key| Frame::Allow(key, reason.clone())));
    let marked: Vec<Marked> = steps
        .into_iter()
        .map(|(guard, step)| Marked::new(guard, step, &reason))
        .collect();
    let result = work();
    marked.iter().for_each(Marked::settle);
    result
}

impl Marked {
    fn new(guard: Arc<Core>, step: StepId, reason: &Arc<str>) -> Self {
        guard.meters.flush();
        let before = guard.meters.read();
        let outer_reason = guard
            .state
            .lock()
            .open(step)
            .and_then(|open| open.allowed.replace(reason.clone()));
        Self {
            guard,
            step,
            outer_reason,
            before,
        }
    }

    /// Takes in the work that was queued, and what it did to the totals.
    fn settle(&self) {
        self.guard.meters.flush();
        if self.outer_reason.is_none() {
            let after = self.guard.meters.read();
            if let Some(open) = self.guard.state.lock().open(self.step) {
                open.samples.allow(&self.before, &after);
            }
        }
    }
}

impl Drop for Marked {
    fn drop(&mut self) {
        if let Some(open) = self.guard.state.lock().open(self.step) {
            open.allowed = self.outer_reason.take();
        }
    }
}
