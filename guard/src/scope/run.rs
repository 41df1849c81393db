//! How long a function's guard lives: as long as a `#[guarded]` call, its thread or the process.

use std::sync::Arc;

use super::attributes::Spec;
use super::context::{self, Context, Entered, Frame};
use super::core::{Core, Role};
use super::verdict::Unread;
use crate::sync::Lock;
use crate::{Builder, Report};

/// The guards of the functions that were called in one scope. Dropping it ends them.
#[derive(Default)]
pub(super) struct Run {
    /// `None` where the environment has switched guards off.
    guards: Vec<(Slot, Option<Arc<Core>>)>,
    /// `Some` for a `collect`.
    reports: Option<Vec<Unread>>,
}

/// All `#[warm_up]` functions of a run share one record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    WarmUp,
    Function(usize),
}

/// Async functions outside any `#[guarded]` call move between threads, so the process holds theirs.
static PROCESS: Lock<Run> = Lock::new(Run {
    guards: Vec::new(),
    reports: None,
});

impl Run {
    #[inline]
    fn find(&self, slot: Slot) -> Option<Option<Arc<Core>>> {
        self.guards
            .iter()
            .find(|(known, _)| *known == slot)
            .map(|(_, guard)| guard.clone())
    }

    pub fn warm_up(&self) -> Option<Arc<Core>> {
        self.find(Slot::WarmUp).flatten()
    }

    /// Takes the report, if this is a `collect`.
    pub fn claim(&mut self, report: &mut Option<Unread>) {
        if let Some(reports) = &mut self.reports {
            reports.extend(report.take());
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.guards
            .iter()
            .filter_map(|(_, guard)| guard.as_ref())
            .for_each(Core::end_unclaimed);
    }
}

/// The warm-up that a guard which starts now carries on from.
pub(super) fn warm_up(context: &mut Context) -> Option<Arc<Core>> {
    let in_run = context.runs().find_map(|run| run.warm_up());
    let in_process = || {
        context
            .tasks()
            .next()
            .and_then(|_| PROCESS.lock().warm_up())
    };
    in_run.or_else(in_process).or_else(|| context.run.warm_up())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Blocking,
    Async,
}

#[inline]
fn in_scope<R>(call: Call, work: impl FnOnce(&mut Run) -> R) -> Option<R> {
    context::with(|context| {
        if let Some(run) = context.runs().next() {
            return work(run);
        }
        if call == Call::Async {
            work(&mut PROCESS.lock())
        } else {
            work(&mut context.run)
        }
    })
}

/// The guard of an annotated function, started on its first call in the scope.
#[inline]
pub(super) fn guard_of(spec: &'static Spec, call: Call) -> Option<Arc<Core>> {
    let slot = match spec.role() {
        Role::WarmUp => Slot::WarmUp,
        Role::Judge => Slot::Function(std::ptr::from_ref(spec).addr()),
    };
    in_scope(call, |run| run.find(slot))?.unwrap_or_else(|| start_in_scope(spec, slot, call))
}

#[cold]
fn start_in_scope(spec: &Spec, slot: Slot, call: Call) -> Option<Arc<Core>> {
    // Overlapping first calls must not each start a guard. Starting one runs `tracing` subscribers,
    // which might call annotated functions, so no lock is held; the losers are dropped unreported.
    let started = start(spec.builder(), spec.role());
    let earlier = in_scope(call, |run| {
        let earlier = run.find(slot);
        run.guards
            .extend(earlier.is_none().then(|| (slot, started.clone())));
        earlier
    });
    match (earlier.flatten(), started) {
        (Some(earlier), Some(loser)) => {
            loser.withdraw();
            earlier
        }
        (_, started) => started,
    }
}

/// # Panics
/// If the environment or the suppressions file is invalid.
pub(super) fn start(builder: Builder, role: Role) -> Option<Arc<Core>> {
    Core::start(builder, role).unwrap_or_else(|error| panic!("{error}"))
}

/// A `#[guarded]` call. Dropping it ends the guards of the functions that it called.
#[must_use]
pub struct Guarded(#[expect(dead_code, reason = "it acts when dropped")] Entered);

impl Guarded {
    pub fn enter() -> Self {
        Self(Entered::new(|key| Frame::Run(key, Box::default())))
    }
}

pub(crate) fn collect<R>(work: impl FnOnce() -> R) -> (R, Vec<Report>) {
    let run = Run {
        guards: Vec::new(),
        reports: Some(Vec::new()),
    };
    let collecting = Entered::new(|key| Frame::Run(key, Box::new(run)));
    let result = {
        let _guarded = Guarded::enter();
        work()
    };
    let reports = match collecting.leave() {
        Some(Frame::Run(_, mut run)) => run.reports.take(),
        _ => None,
    };
    (
        result,
        reports.into_iter().flatten().map(Unread::read).collect(),
    )
}
