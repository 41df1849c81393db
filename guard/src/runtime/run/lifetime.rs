//! How long a function's guard lives: as long as a `#[guarded]` call, its thread or the process.

use std::sync::Arc;

use super::end::{self, Leaks};
use crate::report::Report;
use crate::runtime::guard::LiveGuard;
use crate::runtime::process::{self, fork};
use crate::runtime::scope::Entered;
use crate::runtime::scope::task::Leave;
use crate::runtime::thread::context::{self, Scope};
use crate::runtime::thread::guard_set::{ASYNC_GUARDS, Annotated, GuardSet, UnreadReport};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Blocking,
    Async,
}

/// Ends the guards that live as long as their thread. It is made after the thread's context, and so is
/// dropped before it.
struct ThreadEnd;

thread_local! {
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        process::mark_ending();
        context::with(|context| std::mem::take(&mut context.guards)).inspect(end_all);
    }
}

fn end_all(set: &GuardSet) {
    let guards = set.guards.iter().filter_map(|(_, guard)| guard.as_ref());
    guards.map(end::end_unread).collect::<Leaks>().raise();
}

#[inline]
fn in_scope<R>(call: CallKind, work: impl FnOnce(&mut GuardSet) -> R) -> Option<R> {
    context::with(|context| {
        if let Some(set) = context.guard_sets().next() {
            return work(set);
        }
        match call {
            CallKind::Async => work(&mut ASYNC_GUARDS.lock()),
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
        fork::refuses_guards();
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
    let _ = THREAD_END.try_with(|_| ());
    let earlier = in_scope(call, |set| {
        let earlier = set.find(annotated);
        set.guards
            .extend(earlier.is_none().then(|| (annotated, started.clone())));
        earlier
    });
    match (earlier.flatten(), started) {
        (Some(earlier), Some(loser)) => {
            end::withdraw(&loser);
            earlier
        }
        (_, started) => started.inspect(|guard| guard.announce()),
    }
}

/// A `#[guarded]` call. Dropping it ends the guards of the functions that it called.
#[must_use]
pub struct Guarded(Entered);

impl Leave for Guarded {}

impl Guarded {
    pub fn enter() -> Self {
        Self(Entered::new(|key| Scope::Guarded(key, Box::default())))
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if let Some(Scope::Guarded(_, set)) = self.0.leave() {
            end_all(&set);
        }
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
        Some(Scope::Guarded(_, set)) => set.reports.unwrap_or_default(),
        _ => Vec::new(),
    };
    let read = |mut unread: UnreadReport| std::mem::take(&mut unread.report);
    (result, unread.into_iter().map(read).collect())
}
