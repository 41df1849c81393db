//! How long a function's guard lives: as long as a `#[guarded]` call, its thread or the process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::end::{self, Failure};
use crate::model::Threads;
use crate::report::Report;
use crate::runtime::guard::{LiveGuard, list};
use crate::runtime::process::{self, Key, fork, harness};
use crate::runtime::scope::Entered;
use crate::runtime::scope::task::Leave;
use crate::runtime::thread::context::{self, Context, Scope};
use crate::runtime::thread::guard_set::{Annotated, EnclosingCall, GuardSet, SHARED, UnreadReport};
use crate::sys::lock::Tracking;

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
        let _untracked = Tracking::FreesOnly.limit();
        let set = context::with(|context| std::mem::take(&mut context.guards));
        end_all(set.into_iter().flat_map(GuardSet::into_guards));
    }
}

fn end_all(guards: impl Iterator<Item = Arc<LiveGuard>>) {
    guards
        .map(|guard| end::end_unread(&guard))
        .collect::<Failure>()
        .raise();
}

#[inline]
fn find(
    context: &mut Context,
    annotated: Annotated,
    call: CallKind,
) -> Option<Option<Arc<LiveGuard>>> {
    let in_shared = |call| SHARED.lock().set(call).find(annotated);
    if let Some(set) = context.guard_sets().next() {
        return set.find(annotated).or_else(|| in_shared(Some(set.call?)));
    }
    if call == CallKind::Async {
        return in_shared(None);
    }
    // A `#[guarded]` call on the main thread may have ended this thread's guard.
    let has_ended =
        |it: &Option<Arc<LiveGuard>>| it.as_ref().is_some_and(|it| it.has_ended.load(Relaxed));
    let own = context.guards.find(annotated).filter(|it| !has_ended(it));
    own.or_else(|| (annotated != Annotated::WarmUp).then(|| in_shared(None))?)
}

/// Puts a guard where [`find`] looks for it, unless another thread has been quicker. Returns that one's.
fn add(
    context: &mut Context,
    annotated: Annotated,
    call: CallKind,
    guard: Option<Arc<LiveGuard>>,
) -> Option<Option<Arc<LiveGuard>>> {
    let is_for_all_threads = guard.as_ref().is_some_and(|it| {
        it.judges_between && it.settings.threads != Threads::Current && !harness::is_shared()
    });
    let is_shared = call == CallKind::Async || is_for_all_threads;
    let mut shared = SHARED.lock();
    let in_call = context.guard_sets().next().map(|set| set.call);
    let set = match in_call {
        Some(Some(call)) if is_shared && annotated != Annotated::WarmUp => shared.set(Some(call)),
        Some(_) => context.guard_sets().next()?,
        None if is_shared => shared.set(None),
        None => {
            if let (Some(call), Some(guard)) = (shared.calls.last_mut(), &guard) {
                call.has_guards_on_threads = guard.enclosing_call.set(call.key).is_ok();
            }
            let guards = &mut context.guards.guards;
            guards.retain(|(_, it)| it.as_ref().is_none_or(|it| !it.has_ended.load(Relaxed)));
            &mut context.guards
        }
    };
    let earlier = set.find(annotated);
    set.guards
        .extend(earlier.is_none().then_some((annotated, guard)));
    earlier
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
    let Some(known) = context::with(|context| find(context, annotated, call)) else {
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
    let earlier = context::with(|context| add(context, annotated, call, started.clone()));
    match (earlier.flatten(), started) {
        (Some(earlier), Some(loser)) => {
            end::withdraw(&loser);
            earlier
        }
        (_, started) => started.inspect(|guard| guard.announce()),
    }
}

/// A `#[guarded]` call. Dropping it ends the guards of the functions that it called. On the main thread,
/// or that of the process's one test, it also ends those that other threads and tasks have started meanwhile.
#[must_use]
pub struct Guarded(Entered, Option<Key>);

impl Leave for Guarded {}

impl Guarded {
    pub fn enter() -> Self {
        let call = context::with(|context| {
            let calls = &mut context.leads().then(|| SHARED.lock())?.calls;
            // Futures take turns on a thread, so only the outermost of them encloses the rest.
            (calls.is_empty() || context.tasks().next().is_none()).then(|| {
                let (key, guards) = (Key::new(), GuardSet::new());
                calls.push(EnclosingCall {
                    key,
                    guards,
                    has_guards_on_threads: false,
                });
                key
            })
        });
        let call = call.flatten();
        let set = |key| {
            Scope::Guarded(
                key,
                Box::new(GuardSet {
                    call,
                    ..GuardSet::new()
                }),
            )
        };
        Self(Entered::new(set), call)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let mut guards = Vec::new();
        let _untracked = Tracking::FreesOnly.limit();
        if let Some(Scope::Guarded(_, set)) = self.0.leave() {
            guards.extend(set.into_guards());
        }
        let take = |key| {
            SHARED
                .lock()
                .calls
                .extract_if(.., |it| it.key == key)
                .next()
        };
        if let Some(call) = self.1.filter(|_| !process::is_off()).and_then(take) {
            guards.extend(call.guards.into_guards());
            let others = if call.has_guards_on_threads {
                list::all()
            } else {
                Vec::new()
            };
            guards.extend(
                others
                    .into_iter()
                    .filter(|it| it.enclosing_call.get() == Some(&call.key)),
            );
            guards.sort_by_key(|guard| guard.id);
        }
        end_all(guards.into_iter());
    }
}

pub(crate) fn collect<R>(work: impl FnOnce() -> R) -> (R, Vec<Report>) {
    let reports = Some(Vec::new());
    let collecting = Entered::new(|key| {
        Scope::Guarded(
            key,
            Box::new(GuardSet {
                reports,
                ..GuardSet::new()
            }),
        )
    });
    let result = {
        let _guarded = Guarded::enter();
        work()
    };
    let untracked = Tracking::FreesOnly.limit();
    let unread = match collecting.leave() {
        Some(Scope::Guarded(_, set)) => set.reports.unwrap_or_default(),
        _ => Vec::new(),
    };
    let read = |mut unread: UnreadReport| std::mem::take(&mut unread.report);
    let reports = unread.into_iter().map(read).collect();
    drop(untracked);
    (result, process::remainders::for_the_program(reports))
}
