//! Ending a guard, and what becomes of its report.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::survey::survey;
use super::{out_of_memory, step, verdict};
use crate::config::PanicHere;
use crate::model::{Ending, OnViolation, Role};
use crate::report::{NoticeKind, Report, Violation, notices};
use crate::runtime::guard::{LiveGuard, list};
use crate::runtime::ledger::young;
use crate::runtime::process::output::{self, PhaseChange};
use crate::runtime::process::{self, fork, recording, test_log};
use crate::runtime::scope;
use crate::runtime::thread::context;
use crate::runtime::thread::guard_set::UnreadReport;
use crate::session::{Audience, Moment, SessionHandle};
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

/// Ends the guard, and prints what must not be lost. `None` if it has ended already.
pub(crate) fn end(guard: &Arc<LiveGuard>, audience: Audience) -> Option<(Report, Leaks)> {
    // A child that exits in the middle of its parent's run has no verdict to give.
    if process::is_off() || (process::is_ending() && fork::is_inherited(guard.id)) {
        return None;
    }
    young::hand_over();
    let _untracked = Tracking::FreesOnly.limit();
    for step in guard.drained(|session| session.judge.open_steps())? {
        step::close(guard, step, Ending::Cancelled, &[]);
    }
    out_of_memory::explain(guard);
    let alarms = guard.drained(|session| session.last_alarms());
    let leaks = verdict::report(guard, alarms.unwrap_or_default(), Moment::End);
    survey(guard);
    let report = guard.finish(audience, &ProgramSymbols)?;
    unlist(guard);
    recording::lock().add(|trace| trace.guard_ended(guard.id, &report.notices));
    recording::write_out(|_| {});
    test_log::guard_ended(&report);
    let deferred = std::mem::take(&mut guard.state.lock().deferred);
    verdict::raise(deferred, Vec::new(), false, None);
    // After a panic, the early end explains itself.
    if !std::thread::panicking() {
        let notices = report.notices.iter();
        (notices.filter(|it| it.kind == NoticeKind::NoSteadyStep)).for_each(output::notice);
    }
    if guard.settings.on_violation == OnViolation::Warn && !report.violations.is_empty() {
        output::counts(&report);
    }
    guard.phases.note(PhaseChange::Ended, report.steps);
    guard.announce();
    Some((report, Leaks(leaks, guard.settings.panic)))
}

/// Ends a guard whose report nobody has asked for. It goes to an enclosing `collect`, or else is
/// printed if it holds violations that would be lost.
pub(crate) fn end_unread(guard: &Arc<LiveGuard>) -> Leaks {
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
    *guard.scans.lock() = Default::default();
    guard.has_ended.store(true, Relaxed);
    guard.set_window_open(false);
    if guard.judges_between {
        scope::change(|context| context.leave_between(guard.id));
    }
    list::remove(guard);
}

/// What guards that panic have found at their end.
#[derive(Default)]
#[must_use = "they are not told until they are raised"]
pub(crate) struct Leaks(Vec<Violation>, Option<PanicHere>);

impl FromIterator<Self> for Leaks {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        let found = all.into_iter().filter(|leaks| !leaks.0.is_empty());
        let joined = found.reduce(|first, next| Self([first.0, next.0].concat(), first.1));
        joined.unwrap_or_default()
    }
}

impl Leaks {
    /// Panics with them, or prints them where a panic is not possible.
    #[track_caller]
    pub fn raise(self) {
        if !self.0.is_empty() {
            let is_cancelled = context::with(|context| context.cancelling) == Some(true);
            self.tell(!is_cancelled);
        }
    }

    #[track_caller]
    pub(super) fn tell(mut self, may_panic: bool) {
        let _untracked = Tracking::FreesOnly.limit();
        if let Some(first) = self.0.first_mut().filter(|_| process::is_ending()) {
            first.notes.push(notices::CANNOT_PANIC.to_owned());
        }
        verdict::raise(Vec::new(), self.0, may_panic, self.1);
    }
}
