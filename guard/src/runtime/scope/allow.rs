//! Exempts the allocations of a stretch of code.

use std::fmt::Display;
use std::sync::Arc;

use super::entered::Entered;
use crate::model::{Exemption, Size, StepId};
use crate::runtime::guard::source::Total;
use crate::runtime::guard::{LiveGuard, State, polling, unmarked};
use crate::runtime::ledger;
use crate::runtime::process::remainders::Allowing;
use crate::runtime::process::{self, Key};
use crate::runtime::thread::context::{self, Allowance, Scope};
use crate::sys::lock::{Own, Tracking};

/// An open step that an `allow` has marked.
struct AllowedStep {
    guard: Arc<LiveGuard>,
    step: StepId,
    outer: Option<Arc<Exemption>>,
    before: Vec<Total>,
    key: Key,
}

pub(crate) fn allow<R>(reason: &str, work: impl FnOnce() -> R) -> R {
    during(&allowance(reason, None), work)
}

#[track_caller]
pub(crate) fn allow_up_to<R>(
    reason: &str,
    size: impl TryInto<Size, Error: Display>,
    work: impl FnOnce() -> R,
) -> R {
    match size.try_into() {
        Ok(limit) => during(&allowance(reason, Some(limit)), work),
        Err(error) => panic!("gpu-guard: `allow_up_to({reason:?}, …)`: {error}"),
    }
}

pub(crate) async fn allow_async<F: Future>(reason: &str, work: F) -> F::Output {
    let allowance = allowance(reason, None);
    let _allowing = Allowing::future(&allowance.exemption);
    let steps = open_steps();
    let awaited = steps
        .iter()
        .cloned()
        .map(|(guard, step)| Awaited::new(guard, step, &allowance.exemption));
    let _awaited: Vec<Awaited> = awaited.collect();
    drop(steps);
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|waker| during(&allowance, || work.as_mut().poll(waker))).await
}

fn open_steps() -> Own<Vec<(Arc<LiveGuard>, StepId)>> {
    let steps = context::with(|context| {
        context
            .own_steps()
            .chain(unmarked::guard().map(|it| (it, StepId::BETWEEN)))
            .map(|(guard, step)| (guard.clone(), step))
            .collect()
    });
    Own::new(steps.unwrap_or_default())
}

fn allowance(reason: &str, limit: Option<Size>) -> Own<Allowance> {
    // It may be freed under a lock, where no source would see that.
    let _untracked = Tracking::FreesOnly.limit();
    let reason = reason.into();
    Own::new(Allowance {
        exemption: Arc::new(Exemption { reason, limit }),
        newest: process::newest_guard(),
    })
}

/// Marks the steps that are open on this thread. With none open, it covers what the thread goes
/// on to do.
fn during<R>(allowance: &Allowance, work: impl FnOnce() -> R) -> R {
    let steps = open_steps();
    let _entered = steps
        .iter()
        .all(|&(_, step)| step == StepId::BETWEEN)
        .then(|| Entered::new(|key| Scope::Allow(key, Box::new(allowance.clone()))));
    let marked = steps
        .iter()
        .cloned()
        .map(|(guard, step)| AllowedStep::new(guard, step, &allowance.exemption));
    let marked: Vec<AllowedStep> = marked.collect();
    let _allowing = Allowing::call(&allowance.exemption);
    let result = work();
    if !process::is_off() {
        marked.iter().for_each(AllowedStep::finish);
    }
    result
}

/// Covers a step's workers while an `allow_async` waits for them.
struct Awaited(Arc<LiveGuard>, StepId, Arc<Exemption>, Key);

impl Awaited {
    fn new(guard: Arc<LiveGuard>, step: StepId, exemption: &Arc<Exemption>) -> Self {
        ledger::hand_over();
        let (key, mut state) = (Key::new(), guard.state.lock());
        if let Some(open) = state.steps.get(step) {
            open.extras().awaited.push(exemption.clone());
            state.steps.exempting.insert(key, exemption.clone());
        }
        drop(state);
        Self(guard, step, exemption.clone(), key)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        ledger::hand_over();
        if process::is_off() {
            return;
        }
        let steps = &mut self.0.state.lock().steps;
        steps.exempting.remove(&self.3);
        if let Some(open) = steps.get(self.1) {
            (open.extras().awaited).retain(|exemption| !Arc::ptr_eq(exemption, &self.2));
        }
    }
}

impl AllowedStep {
    fn new(guard: Arc<LiveGuard>, step: StepId, exemption: &Arc<Exemption>) -> Self {
        polling::flush(&guard);
        let before = polling::read_totals(&guard);
        ledger::hand_over();
        let (key, mut state) = (Key::new(), guard.state.lock());
        state.steps.exempting.insert(key, exemption.clone());
        // All threads share the one open step of a guard that finds its own, so their scopes are not nested.
        let open = state.steps.get(step);
        let outer = open
            .filter(|_| !guard.settings.rules.finds_steps)
            .and_then(|open| {
                // An `allow` is not narrowed by an `allow_up_to` inside it.
                let is_wider =
                    |outer: &Arc<Exemption>| outer.limit.is_none() && exemption.limit.is_some();
                let inner = open.allowed.clone().filter(is_wider);
                open.allowed
                    .replace(inner.unwrap_or_else(|| exemption.clone()))
            });
        drop(state);
        Self {
            key,
            guard,
            step,
            outer,
            before,
        }
    }

    /// Takes in the work that was queued, and what it did to the totals.
    fn finish(&self) {
        polling::flush(&self.guard);
        if self.outer.is_some() || !self.guard.sources.are_polled() {
            return;
        }
        let after = polling::read_totals(&self.guard);
        let State { cell, steps, .. } = &mut *self.guard.state.lock();
        let own = steps.exempting.get(&self.key).cloned();
        let (Some(session), Some(open)) = (cell.drain(), steps.get(self.step)) else {
            return;
        };
        let Some(exemption) = open.allowed.clone().or(own) else {
            return;
        };
        for Total { place, used, .. } in after.iter().copied() {
            let before = self.before.iter().find(|it| it.place == place);
            let before = before.map_or(Size::ZERO, |it| it.used);
            session.allowances.release(&exemption, place, before - used);
            if session.charge(&exemption, place, used - before) {
                open.extras().samples.allow(place, used - before);
            }
        }
    }
}

impl Drop for AllowedStep {
    fn drop(&mut self) {
        ledger::hand_over();
        if process::is_off() {
            return;
        }
        let steps = &mut self.guard.state.lock().steps;
        steps.exempting.remove(&self.key);
        if let Some(open) = steps.get(self.step) {
            open.allowed = self.outer.take();
        }
    }
}
