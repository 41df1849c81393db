//! Exempts the allocations of a stretch of code.

use std::sync::Arc;

use super::backlog;
use super::context::{self, Entered, Frame};
use super::core::{self, Core};
use super::meters::Total;
use crate::engine::{GuardId, StepId};

/// An open step that an `allow` has marked.
struct Marked {
    guard: Arc<Core>,
    step: StepId,
    outer_reason: Option<Arc<str>>,
    before: Vec<Total>,
}

/// One use of `allow`. It never covers a guard that starts inside it, which judges its own steps.
#[derive(Clone)]
pub(super) struct Allowance {
    pub reason: Arc<str>,
    /// The newest guard when it began.
    pub newest: GuardId,
}

pub(crate) fn allow<R>(reason: &str, work: impl FnOnce() -> R) -> R {
    Allowance::new(reason).during(work)
}

pub(crate) async fn allow_async<F: Future>(reason: &str, work: F) -> F::Output {
    let allowance = Allowance::new(reason);
    let awaited = open_steps()
        .into_iter()
        .map(|(guard, step)| Awaited::new(guard, step, &allowance.reason));
    let _awaited: Vec<Awaited> = awaited.collect();
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|waker| allowance.during(|| work.as_mut().poll(waker))).await
}

fn open_steps() -> Vec<(Arc<Core>, StepId)> {
    let steps = context::with(|context| {
        context
            .steps()
            .map(|(guard, step)| (guard.clone(), step))
            .collect()
    });
    steps.unwrap_or_default()
}

impl Allowance {
    fn new(reason: &str) -> Self {
        Self {
            reason: reason.into(),
            newest: core::newest(),
        }
    }

    /// Marks the steps that are open on this thread. With none open, it covers what the thread goes
    /// on to do.
    fn during<R>(&self, work: impl FnOnce() -> R) -> R {
        let steps = open_steps();
        let _entered = steps
            .is_empty()
            .then(|| Entered::new(|key| Frame::Allow(key, Box::new(self.clone()))));
        let marked = steps
            .into_iter()
            .map(|(guard, step)| Marked::new(guard, step, &self.reason));
        let marked: Vec<Marked> = marked.collect();
        let result = work();
        marked.iter().for_each(Marked::settle);
        result
    }
}

/// Covers a step's workers while an `allow_async` waits for them.
struct Awaited(Arc<Core>, StepId, Arc<str>);

impl Awaited {
    fn new(guard: Arc<Core>, step: StepId, reason: &Arc<str>) -> Self {
        if let Some(open) = guard.state.lock().open(step) {
            open.extras().awaited.push(reason.clone());
        }
        Self(guard, step, reason.clone())
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        if let Some(open) = self.0.state.lock().open(self.1) {
            open.extras()
                .awaited
                .retain(|reason| !Arc::ptr_eq(reason, &self.2));
        }
    }
}

impl Marked {
    fn new(guard: Arc<Core>, step: StepId, reason: &Arc<str>) -> Self {
        guard.meters.flush();
        let before = guard.meters.read();
        backlog::settle_for(&guard);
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
                open.extras().samples.allow(&self.before, &after);
            }
        }
    }
}

impl Drop for Marked {
    fn drop(&mut self) {
        backlog::settle_for(&self.guard);
        if let Some(open) = self.guard.state.lock().open(self.step) {
            open.allowed = self.outer_reason.take();
        }
    }
}
