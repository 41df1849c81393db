//! What a live guard does with its alarms, and how it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::guard::{Deferred, LiveGuard};
use super::output::{self, PhaseChange};
use super::process::PROCESS;
use super::{attribution, context, recording};
use crate::config::PanicHere;
use crate::engine::Alarm;
use crate::model::{Block, Ending, OnViolation, Place, Size, StepId};
use crate::report::{Notice, NoticeKind, Report, Violation, notices};
use crate::session::{self, Audience, Moment, Repeats, Session, SessionHandle};
use crate::stack::{self, ProgramSymbols};
use crate::sys::cuda;
use crate::sys::lock::Tracking;
use crate::trace::format::Record;
use crate::trace::writer::Writer;

/// Panics if a guard that panics would fail this allocation, which a wrapping allocator is about to make.
#[inline(never)]
pub(crate) fn admit(place: Place, size: Size) {
    if Tracking::current() != Tracking::All || std::thread::panicking() {
        return;
    }
    let untracked = Tracking::Off.limit();
    let objectors: SmallVec<[_; 1]> = attribution::with(|attribution| {
        let objectors = attribution.with_threads().filter(|&(guard, step, other)| {
            guard.panics()
                && guard.settings.rules.forbids(place, size)
                && (guard.lock().open(step)).is_some_and(|open| open.exemption(other).is_none())
        });
        let owned = objectors.map(|(guard, step, other)| (guard.clone(), step, other.is_some()));
        owned.collect()
    });
    drop(untracked);
    for (guard, step, on_worker) in objectors {
        guard.refuse(step, place, size, on_worker);
    }
}

impl LiveGuard {
    fn panics(&self) -> bool {
        self.settings.on_violation == OnViolation::Panic
    }

    /// Tells the session, and the trace, which sources see memory that it judges.
    pub(super) fn update_watched(&self, session: &mut Session, trace: Option<&mut Writer>) {
        let now: Vec<_> = self
            .sources
            .working()
            .filter_map(|(it, _)| it.describe(&self.settings.rules))
            .collect();
        if now != session.watched {
            trace.into_iter().for_each(|it| it.watches(self.id, &now));
            session.watched = now;
        }
    }

    /// Runs `work` on the session, once that knows what it watches now.
    fn with_watched<R>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Session, Option<&mut Writer>) -> R,
    ) -> Option<R> {
        let mut recording = recording::lock();
        let mut state = self.lock();
        let session = state.cell.session.as_mut()?;
        self.update_watched(session, recording.writer());
        Some(work(session, recording.writer()))
    }

    /// Says what there is to say when a step has closed. `alarms` is `None` if nothing is amiss.
    #[cold]
    #[track_caller]
    pub(super) fn after_step(
        self: &Arc<Self>,
        ending: Ending,
        needs_survey: bool,
        alarms: Option<Vec<Alarm>>,
    ) {
        let _untracked = Tracking::FreesOnly.limit();
        if needs_survey {
            self.announce();
            self.survey();
        }
        self.out_of_memory.explain(self);
        recording::write_out(|_| {});
        let Some(alarms) = alarms else { return };
        let news = self.report(alarms, Moment::Running).into_iter();
        let news = news.map(|violation| Deferred {
            violation,
            shown: false,
        });
        // A panic that cannot be raised now waits for the next step's end.
        if ending == Ending::Ended {
            let mut due = std::mem::take(&mut self.lock().deferred);
            due.extend(news);
            raise(due, true, self.settings.panic);
        } else {
            self.lock().deferred.extend(news);
        }
    }

    /// Explains, logs and records the alarms. Returns the violations that the user has yet to hear of.
    fn review(self: &Arc<Self>, alarms: Vec<Alarm>, moment: Moment) -> Vec<Violation> {
        self.with_watched(|_, _| ());
        let repeats = if self.panics() {
            Repeats::Tell
        } else {
            Repeats::Count
        };
        let news = session::review(self, alarms, (repeats, moment), &ProgramSymbols).news;
        for violation in &news {
            recording::write_out(|trace| {
                trace.write_verdict(&Record::violation(self.id, violation, self.panics()))
            });
            output::event(violation);
        }
        recording::write_out(|_| {});
        news
    }

    /// Prints the violations that come of the alarms, or returns them for a panic.
    fn report(self: &Arc<Self>, alarms: Vec<Alarm>, moment: Moment) -> Vec<Violation> {
        let news = self.review(alarms, moment);
        match self.settings.on_violation {
            OnViolation::Panic => return news,
            OnViolation::Warn => news.chunks(1).for_each(output::print),
            _ => {}
        }
        Vec::new()
    }

    /// Panics in an allocator's call, unless the step is part of the warm-up or a suppression excuses
    /// it. The step fails too if the call is on a worker, whose panic its owner might never see.
    fn refuse(self: &Arc<Self>, step: StepId, place: Place, size: Size, on_worker: bool) {
        let untracked = Tracking::Off.limit();
        let block = Block::new(place, size, stack::capture());
        let alarms = self.with_watched(|session, trace| {
            let alarms = session.judge.refuse(step, &block);
            if let Some(trace) = trace.filter(|_| !alarms.is_empty()) {
                trace.refusing(self.id, step, &block);
            }
            alarms
        });
        drop(untracked);
        let _untracked = Tracking::FreesOnly.limit();
        let news = alarms
            .filter(|it| !it.is_empty())
            .map(|it| self.review(it, Moment::Running));
        if let Some(news @ [_, ..]) = news.as_deref() {
            if on_worker {
                let shown = news.iter().cloned().map(|violation| Deferred {
                    violation,
                    shown: true,
                });
                self.lock().deferred.extend(shown);
            }
            output::panic(news, self.settings.panic);
        }
    }

    /// Finds out what limits the verdict, and prints the notices that have not been printed.
    pub(super) fn survey(self: &Arc<Self>) {
        let _untracked = Tracking::FreesOnly.limit();
        if !context::is_ending() {
            self.sources.look_for_use();
        }
        let (name, sources) = (&self.settings.name, self.sources.all.iter());
        let mut limits: Vec<Notice> = sources.flat_map(|it| it.limits(name)).collect();
        limits.extend(
            PROCESS
                .has_lost_an_event
                .load(Relaxed)
                .then(notices::lost_event),
        );
        self.with_watched(|session, _| {
            if session.watched.is_empty() && session.judge.judged_steps() > 0 {
                limits.push(notices::nothing_watched(
                    name,
                    match cuda::loaded() {
                        None => "there is no CUDA driver",
                        Some(driver) if !driver.is_in_use() => "the program has not used CUDA",
                        Some(_) => "the CUDA driver shows none of it",
                    },
                ));
            }
            limits.retain(|limit| !session.notices.contains(limit));
            session.notices.append(&mut limits);
        });
        let mut state = self.lock();
        let Some(session) = &state.cell.session else {
            return;
        };
        let news = session.notices[state.notices_shown..].to_vec();
        state.notices_shown += news.len();
        drop(state);
        news.iter().for_each(output::notice);
    }

    /// Ends the guard, and prints what must not be lost. `None` if it has ended already.
    pub fn end(self: &Arc<Self>, audience: Audience) -> Option<(Report, Leaks)> {
        // A child that exits in the middle of its parent's run has no verdict to give.
        if PROCESS.is_off() || (context::is_ending() && PROCESS.fork.is_inherited(self.id)) {
            return None;
        }
        let _untracked = Tracking::FreesOnly.limit();
        for step in self.with(|session| session.judge.open_steps())? {
            self.close_step(step, Ending::Cancelled, &[]);
        }
        self.out_of_memory.explain(self);
        let alarms = self.with_watched(|session, _| session.last_alarms());
        let leaks = alarms
            .filter(|it| !it.is_empty())
            .map(|it| self.report(it, Moment::End));
        self.survey();
        let report = self.finish(audience, &ProgramSymbols)?;
        self.unlist();
        recording::lock().add(|trace| trace.guard_ended(self.id, &report.notices));
        recording::write_out(|_| {});
        output::log_for_test(|log| log.guard_ended(&report));
        let deferred = std::mem::take(&mut self.lock().deferred);
        raise(deferred, false, None);
        // After a panic, the early end explains itself.
        if !std::thread::panicking() {
            let is_blind = |notice: &&Notice| notice.kind == NoticeKind::NoSteadyStep;
            report
                .notices
                .iter()
                .filter(is_blind)
                .for_each(output::notice);
        }
        if self.settings.on_violation == OnViolation::Warn && !report.violations.is_empty() {
            output::counts(&report);
        }
        self.lock().phases.note(PhaseChange::Ended, report.steps);
        self.announce();
        Some((
            report,
            Leaks(leaks.unwrap_or_default(), self.settings.panic),
        ))
    }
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
        if let Some(first) = self.0.first_mut().filter(|_| context::is_ending()) {
            first.notes.push(notices::CANNOT_PANIC.to_owned());
        }
        let shown = false;
        let deferred = self
            .0
            .into_iter()
            .map(|violation| Deferred { violation, shown });
        raise(deferred.collect(), may_panic, self.1);
    }
}

/// Panics with the violations, or prints them where a panic is not possible.
#[track_caller]
fn raise(deferred: Vec<Deferred>, may_panic: bool, panic: Option<PanicHere>) {
    let panicking = std::thread::panicking();
    let may_panic = may_panic && !panicking && !context::is_ending();
    let untold = deferred.into_iter().filter(|each| may_panic || !each.shown);
    let violations: Vec<Violation> = untold.map(|each| each.violation).collect();
    if violations.is_empty() {
        return;
    }
    if may_panic {
        output::panic(&violations, panic);
    }
    output::print(&violations);
    if !panicking {
        output::log_for_test(|log| log.could_not_panic(&violations));
    }
}
