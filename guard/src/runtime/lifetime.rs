//! How long a function's guard lives: as long as a `#[guarded]` call, its thread or the process.

use std::sync::Arc;

use super::context::{self, Context, Entered, Scope};
use super::guard::LiveGuard;
use super::output;
use super::process::PROCESS;
use super::task::Leave;
use super::verdict::Leaks;
use crate::model::{OnViolation, Role};
use crate::report::Report;
use crate::session::Audience;

/// The guards of the functions that were called in one scope. Dropping it ends them.
pub(super) struct GuardSet {
    /// `None` where the environment has switched guards off.
    guards: Vec<(Annotated, Option<Arc<LiveGuard>>)>,
    /// `Some` for a `collect`.
    reports: Option<Vec<UnreadReport>>,
}

/// What a guard is the guard of. All `#[warm_up]` functions of a scope share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Annotated {
    WarmUp,
    /// With an address that no other function has.
    Function(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Blocking,
    Async,
}

impl GuardSet {
    pub const fn new() -> Self {
        Self {
            guards: Vec::new(),
            reports: None,
        }
    }

    #[inline]
    fn find(&self, annotated: Annotated) -> Option<Option<Arc<LiveGuard>>> {
        let (_, guard) = self.guards.iter().find(|(known, _)| *known == annotated)?;
        Some(guard.clone())
    }

    fn warm_up(&self) -> Option<Arc<LiveGuard>> {
        self.find(Annotated::WarmUp).flatten()
    }
}

impl Drop for GuardSet {
    fn drop(&mut self) {
        let guards = self.guards.iter().filter_map(|(_, guard)| guard.as_ref());
        guards.map(LiveGuard::end_unread).collect::<Leaks>().raise();
    }
}

/// The warm-up that a guard which starts now carries on from.
pub(super) fn warm_up(context: &mut Context) -> Option<Arc<LiveGuard>> {
    let in_call = context.guard_sets().find_map(|set| set.warm_up());
    let in_process = || {
        context
            .tasks()
            .next()
            .and_then(|_| PROCESS.async_guards.lock().warm_up())
    };
    in_call
        .or_else(in_process)
        .or_else(|| context.guards.warm_up())
}

#[inline]
fn in_scope<R>(call: CallKind, work: impl FnOnce(&mut GuardSet) -> R) -> Option<R> {
    context::with(|context| {
        if let Some(set) = context.guard_sets().next() {
            return work(set);
        }
        match call {
            CallKind::Async => work(&mut PROCESS.async_guards.lock()),
            CallKind::Blocking => work(&mut context.guards),
        }
    })
}

pub(crate) fn is_in_guarded_call() -> bool {
    context::with(|context| context.guard_sets().next().is_some()) == Some(true)
}

/// The guard of an annotated function, which `start` starts on its first call in the scope.
#[inline]
pub(crate) fn guard_of(
    annotated: Annotated,
    call: CallKind,
    start: impl FnOnce() -> Option<Arc<LiveGuard>>,
) -> Option<Arc<LiveGuard>> {
    // Starting one can run the user's code, which might call annotated functions, so no lock is held.
    let Some(known) = in_scope(call, |set| set.find(annotated)) else {
        PROCESS.fork.refuses_guards();
        return None;
    };
    known.unwrap_or_else(|| keep(start(), annotated, call))
}

/// Overlapping first calls must not each have a guard, so all but the first are dropped unreported.
#[cold]
fn keep(
    started: Option<Arc<LiveGuard>>,
    annotated: Annotated,
    call: CallKind,
) -> Option<Arc<LiveGuard>> {
    let earlier = in_scope(call, |set| {
        let earlier = set.find(annotated);
        set.guards
            .extend(earlier.is_none().then(|| (annotated, started.clone())));
        earlier
    });
    match (earlier.flatten(), started) {
        (Some(earlier), Some(loser)) => {
            loser.withdraw();
            earlier
        }
        (_, started) => started.inspect(|guard| guard.announce()),
    }
}

/// A `#[guarded]` call. Dropping it ends the guards of the functions that it called.
#[must_use]
pub struct Guarded(#[expect(dead_code, reason = "it acts when dropped")] Entered);

impl Leave for Guarded {}

impl Guarded {
    pub fn enter() -> Self {
        Self(Entered::new(|key| {
            Scope::Guarded(key, Box::new(GuardSet::new()))
        }))
    }
}

pub(crate) fn collect<R>(work: impl FnOnce() -> R) -> (R, Vec<Report>) {
    let mut set = Box::new(GuardSet::new());
    set.reports = Some(Vec::new());
    let collecting = Entered::new(|key| Scope::Guarded(key, set));
    let result = {
        let _guarded = Guarded::enter();
        work()
    };
    let unread = match collecting.leave() {
        Some(Scope::Guarded(_, mut set)) => set.reports.take().unwrap_or_default(),
        _ => Vec::new(),
    };
    let read = |mut unread: UnreadReport| std::mem::take(&mut unread.report);
    (result, unread.into_iter().map(read).collect())
}

/// A report on its way to the user. If it is dropped instead, it prints the violations that it alone holds.
struct UnreadReport {
    report: Report,
    collects: bool,
}

impl Drop for UnreadReport {
    fn drop(&mut self) {
        if self.collects && !self.report.violations.is_empty() {
            output::report(&self.report);
        }
    }
}

impl LiveGuard {
    /// Ends a guard whose report nobody has asked for. It goes to an enclosing `collect`, or else is
    /// printed if it holds violations that would be lost.
    pub fn end_unread(self: &Arc<Self>) -> Leaks {
        let collects = self.settings.on_violation == OnViolation::Collect;
        let is_collected = context::with(|it| it.guard_sets().any(|set| set.reports.is_some()));
        let audience = match (is_collected, self.role) {
            (Some(true), Role::SteadyState) => Audience::Reader,
            _ => Audience::Nobody,
        };
        let (report, leaks) = self.end(audience).unzip();
        let report = report.filter(|_| self.role == Role::SteadyState);
        let mut unread = report.map(|report| UnreadReport { report, collects });
        context::with(|context| {
            let reports = context.guard_sets().find_map(|set| set.reports.as_mut());
            reports.map(|reports| reports.extend(unread.take()))
        });
        leaks.unwrap_or_default()
    }
}
