//! Ending a guard, and what becomes of its report.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::survey::survey;
use super::{out_of_memory, step, verdict};
use crate::config::PanicHere;
use crate::model::{Check, Ending, Memory, OnViolation, Role, Source, Watch};
use crate::report::{NoticeKind, Report, Violation, notices};
use crate::runtime::guard::{LiveGuard, list, unmarked};
use crate::runtime::ledger;
use crate::runtime::process::output::{self, PhaseChange};
use crate::runtime::process::remainders::{self, Need};
use crate::runtime::process::{self, fork, recording, test_log};
use crate::runtime::scope;
use crate::runtime::thread::context;
use crate::runtime::thread::guard_set::UnreadReport;
use crate::session::{Audience, Event, Moment, SessionHandle};
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

/// Ends the guard, and prints what must not be lost. `None` if it has ended already.
pub(crate) fn end(guard: &Arc<LiveGuard>, audience: Audience) -> Option<(Report, Failure)> {
    // A child that exits without having taken a step of its parent's guard has no verdict to give.
    let is_inherited = || guard.state.lock().generation != fork::generation();
    if process::is_off() || (process::is_ending() && is_inherited()) {
        return None;
    }
    ledger::hand_over();
    let _untracked = Tracking::FreesOnly.limit();
    let unmarked = unmarked::get().filter(|it| it.guard.id == guard.id);
    unmarked.inspect(|it| it.stop_ticking());
    for step in guard.drained(|session| session.judge.open_steps())? {
        step::close(guard, step, Ending::Cancelled, &[]);
    }
    out_of_memory::explain(guard);
    let alarms = match unmarked {
        Some(_) => Some(guard.feed().stop_finding_steps()),
        None => guard.drained(|session| session.last_alarms()),
    };
    let mut leaks = verdict::report(guard, alarms.unwrap_or_default(), Moment::End);
    survey(guard);
    if audience == Audience::Reader {
        let devices = remainders::measure_devices(Need::ShortRun).devices;
        (!devices.is_empty()).then(|| guard.feed().send(Event::Measured(&devices)));
    }
    let report = guard.finish(audience, &ProgramSymbols)?;
    // A step that has just ended on another thread may have left a violation waiting.
    leaks.extend(verdict::report(guard, Vec::new(), Moment::End));
    unlist(guard);
    recording::lock().add(|trace| trace.guard_ended(guard.id, &report.notices));
    recording::write_out(|_| {});
    test_log::guard_ended(&report);
    let deferred = std::mem::take(&mut guard.state.lock().deferred);
    verdict::raise(deferred, Vec::new(), false, None);
    // After a panic, the early end explains itself.
    if !std::thread::panicking() && !guard.settings.rules.is_injected {
        let notices = report.notices.iter();
        (notices.filter(|it| it.kind == NoticeKind::NoSteadyStep)).for_each(output::notice);
    }
    if guard.settings.on_violation == OnViolation::Warn && !report.violations.is_empty() {
        output::counts(&report);
    }
    guard.phases.note(PhaseChange::Ended, report.steps);
    guard.announce();
    let failure = Failure {
        violations: leaks,
        blindness: blindness(guard, &report),
        panic: guard.settings.panic,
    };
    Some((report, failure))
}

/// Why a guard that panics has to fail although it found nothing: the program used CUDA, CUPTI was not
/// to be had, and nothing else could stand in for it under this rule.
fn blindness(guard: &LiveGuard, report: &Report) -> Option<String> {
    let (settings, rules) = (&guard.settings, &guard.settings.rules);
    let has_passed = report.judged_steps > 0 && report.violations.is_empty();
    let wants_driver = settings.watch == Watch::Auto && rules.judges(Memory::Device);
    let stands_in = |source: &Source| match source {
        Source::Trackers { .. } => true,
        Source::Counters | Source::Allocators | Source::Gauge { .. } => {
            !rules.applies(Check::Allocation)
        }
        _ => source.has_rest_of_device(),
    };
    let is_blind = has_passed && wants_driver && !report.watched.iter().any(stands_in);
    let remedy = report
        .notices
        .iter()
        .find(|it| it.kind == NoticeKind::NoCupti)?;
    (is_blind && guard.panics() && guard.role == Role::SteadyState)
        .then(|| notices::cannot_judge(&report.name, rules.rule, remedy))
}

/// Ends a guard whose report nobody has asked for. It goes to an enclosing `collect`, or else is
/// printed if it holds violations that would be lost.
pub(crate) fn end_unread(guard: &Arc<LiveGuard>) -> Failure {
    let _untracked = Tracking::FreesOnly.limit();
    let unmarked = unmarked::get().filter(|it| it.guard.id == guard.id);
    if let Some(read) = unmarked.and_then(|it| it.reader) {
        (end(guard, Audience::Reader).into_iter()).for_each(|(it, _)| read(it, Moment::End));
        return Failure::default();
    }
    let collects = guard.settings.on_violation == OnViolation::Collect;
    let is_collected = context::with(|it| it.guard_sets().any(|set| set.reports.is_some()));
    let audience = match (is_collected, guard.role) {
        (Some(true), Role::SteadyState) => Audience::Reader,
        _ => Audience::Nobody,
    };
    let (report, leaks) = end(guard, audience).unzip();
    let report = report.filter(|_| guard.role == Role::SteadyState);
    let mut unread = report.map(|report| UnreadReport { report, collects });
    context::with(|context| {
        let reports = context.guard_sets().find_map(|set| set.reports.as_mut());
        reports.map(|reports| reports.extend(unread.take()))
    });
    leaks.unwrap_or_default()
}

/// Drops a guard that has taken no step, without a report.
pub(super) fn withdraw(guard: &Arc<LiveGuard>) {
    if guard.with_cell(|cell| cell.take()).is_some() {
        unlist(guard);
    }
}

fn unlist(guard: &LiveGuard) {
    guard.has_ended.store(true, Relaxed);
    *guard.scans.lock() = Default::default();
    guard.set_window_open(false);
    guard.sampling.stop();
    if guard.judges_between {
        scope::change(|context| context.leave_between(guard.id));
    }
    list::remove(guard);
}

/// What guards that panic have found at their end, which may be nothing.
#[derive(Default)]
#[must_use = "it is not told until it is raised"]
pub(crate) struct Failure {
    violations: Vec<Violation>,
    blindness: Option<String>,
    panic: Option<PanicHere>,
}

impl FromIterator<Self> for Failure {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        let found = all.into_iter().filter(|it| !it.is_empty());
        let joined = found.reduce(|first, next| Self {
            violations: [first.violations, next.violations].concat(),
            blindness: first.blindness.or(next.blindness),
            panic: first.panic,
        });
        joined.unwrap_or_default()
    }
}

impl Failure {
    fn is_empty(&self) -> bool {
        self.violations.is_empty() && self.blindness.is_none()
    }

    /// Panics with it. Where a panic is not possible, this prints it and fails the process.
    #[track_caller]
    pub fn raise(self) {
        if !self.is_empty() {
            let is_cancelled = context::with(|context| context.cancelling) == Some(true);
            self.tell(!is_cancelled);
        }
    }

    #[track_caller]
    pub(super) fn tell(self, may_panic: bool) {
        let _untracked = Tracking::FreesOnly.limit();
        match self.blindness.filter(|_| self.violations.is_empty()) {
            Some(cause) => verdict::raise_blind(&cause, may_panic, self.panic),
            None => verdict::raise(Vec::new(), self.violations, may_panic, self.panic),
        }
    }
}
