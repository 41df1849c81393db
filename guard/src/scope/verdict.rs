//! What a live guard does with its findings, and how it ends.

use std::sync::Arc;

use super::core::{Core, Deferred, Role, State};
use super::step::Ending;
use super::{context, emit, isolate, journal};
use crate::engine::Finding;
use crate::report::verdicts::{Heading, notices, source};
use crate::sync::Sight;
use crate::watch::{self, Access};
use crate::{Memory, Notice, NoticeKind, OnViolation, Report, Source, Violation, Watch, stack};

impl Core {
    pub(super) fn watched(&self) -> Vec<Source> {
        let rules = &self.settings.rules;
        let mut sources = watch::sources(
            rules,
            self.settings.watch != Watch::Counters,
            self.meters.uses_counters(),
        );
        if rules.judges(Memory::Device) {
            sources.extend(self.meters.gauges());
        }
        sources
    }

    fn heading(&self) -> Option<Heading> {
        let watched = self.watched();
        let state = self.state.lock();
        Some(Heading::new(
            &self.settings.name,
            state.judge.as_ref()?,
            watched,
            state.reach,
        ))
    }

    /// Explains and files the findings. Returns the violations that the user has yet to hear of.
    fn review(&self, findings: &[Finding]) -> Vec<Violation> {
        let _quiet = Sight::FreesOnly.limit();
        let Some(heading) = self.heading() else {
            return Vec::new();
        };
        let suppressions = &self.settings.suppressions;
        let review = heading.review(findings, suppressions, &stack::frames, source::line);
        let firsts = {
            let State { judge, docket, .. } = &mut *self.state.lock();
            docket.file(&review, judge.as_deref_mut())
        };
        let panics = self.settings.on_violation == OnViolation::Panic;
        let filed = review.violations.into_iter().zip(firsts);
        let news = filed.filter(|&(_, is_first)| is_first || panics);
        let news: Vec<Violation> = news.map(|((violation, _), _)| violation).collect();
        for violation in &news {
            journal::violation(self, violation);
            emit::event(violation);
        }
        journal::catch_up();
        news
    }

    /// Acts on a step's findings. A panic that cannot be raised now waits for the next step's end.
    #[cold]
    #[track_caller]
    pub(super) fn rule_on(&self, findings: &[Finding], may_panic: bool) {
        let _quiet = Sight::FreesOnly.limit();
        let news = self.review(findings);
        match self.settings.on_violation {
            OnViolation::Warn => news
                .iter()
                .for_each(|violation| emit::print(std::slice::from_ref(violation))),
            OnViolation::Panic => {
                let mut state = self.state.lock();
                state
                    .deferred
                    .extend(news.into_iter().map(|violation| Deferred {
                        violation,
                        shown: false,
                    }));
                if may_panic {
                    let deferred = std::mem::take(&mut state.deferred);
                    drop(state);
                    raise(deferred, true);
                }
            }
            _ => {}
        }
    }

    /// Panics in an allocator's call, unless a suppression excuses it. The step fails too if the
    /// call is on a worker, whose panic its owner might never see.
    pub(super) fn refuse(&self, finding: Finding, on_worker: bool) {
        let _quiet = Sight::FreesOnly.limit();
        let news = self.review(&[finding]);
        if on_worker {
            let echoes = news.iter().cloned().map(|violation| Deferred {
                violation,
                shown: true,
            });
            self.state.lock().deferred.extend(echoes);
        }
        if !news.is_empty() {
            emit::panic(&news);
        }
    }

    /// Finds out what limits the verdict, and prints the notices that have not been printed.
    #[cold]
    pub(super) fn take_stock(&self) {
        let _quiet = Sight::FreesOnly.limit();
        if !context::is_ending() {
            watch::survey();
        }
        let limits = self.limits();
        let mut state = self.state.lock();
        let has_judged = state
            .judge
            .as_ref()
            .is_some_and(|judge| judge.judged_steps() > 0);
        for limit in limits
            .into_iter()
            .filter(|limit| has_judged || limit.kind != NoticeKind::NothingWatched)
        {
            if !state.notices.contains(&limit) {
                state.notices.push(limit);
            }
        }
        let news = state.notices[state.notices_shown..].to_vec();
        state.notices_shown = state.notices.len();
        drop(state);
        news.iter().for_each(emit::notice);
    }

    fn limits(&self) -> Vec<Notice> {
        let (name, in_use) = (&self.settings.name, watch::cuda_in_use());
        let mut limits = Vec::new();
        if let Some(Access::CountersOnly(why)) = watch::access()
            && in_use
            && self.settings.watch != Watch::Counters
        {
            limits.push(notices::no_cupti(why));
            limits.extend((!self.meters.uses_counters()).then(|| notices::shared_counters(name)));
        }
        if self.watched().is_empty() {
            let cuda = match crate::driver::cuda::driver() {
                None => "there is no CUDA driver",
                Some(_) if !in_use => "the program has not used CUDA",
                Some(_) => "the CUDA driver shows none of it",
            };
            limits.push(notices::nothing_watched(name, cuda));
        }
        limits
    }

    /// Ends the guard, and prints what must not be lost. `None` if it has ended already.
    pub(super) fn end(self: &Arc<Self>) -> Option<Report> {
        let _quiet = Sight::FreesOnly.limit();
        let unfinished: Vec<_> = self
            .state
            .lock()
            .open
            .iter()
            .map(|open| open.step)
            .collect();
        unfinished
            .into_iter()
            .for_each(|step| self.close(step, Ending::Cancelled));
        self.take_stock();
        let heading = self.heading()?;

        let mut state = self.state.lock();
        let judge = state.judge.take()?;
        let (docket, deferred) = (
            std::mem::take(&mut state.docket),
            std::mem::take(&mut state.deferred),
        );
        let (mut found, has_heirs) = (state.notices.clone(), !state.heirs.is_empty());
        found.extend(docket.unused(&self.settings.suppressions));
        drop(state);
        self.retire();

        let mut report = heading.report(&judge, docket, found);
        if self.role == Role::WarmUp {
            report
                .notices
                .retain(|notice| notice.kind != NoticeKind::NoSteadyStep);
            report
                .notices
                .extend((!has_heirs).then(|| notices::unused_warm_up(&report.name)));
        }
        journal::guard_ended(self, &report);
        isolate::guard_ended(&report);
        raise(deferred, false);
        // After a panic, the early end explains itself.
        if !std::thread::panicking() {
            let blind = report
                .notices
                .iter()
                .filter(|notice| notice.kind == NoticeKind::NoSteadyStep);
            blind.for_each(emit::notice);
        }
        if self.settings.on_violation == OnViolation::Warn && !report.violations.is_empty() {
            emit::counts(&report);
        }
        emit::phase(self, emit::Phase::Ended, report.steps);
        Some(report)
    }

    /// Ends a guard whose report nobody has asked for. It goes to an enclosing `collect`, or else is
    /// printed if it holds violations that would be lost.
    pub(super) fn end_unclaimed(self: &Arc<Self>) {
        let collects = self.settings.on_violation == OnViolation::Collect;
        let report = self.end().filter(|_| self.role == Role::Judge);
        let mut unread = report.map(|report| Unread { report, collects });
        context::with(|context| context.runs().for_each(|run| run.claim(&mut unread)));
    }
}

/// A report on its way to the user. If it is dropped instead, it prints the violations that it alone holds.
pub(super) struct Unread {
    report: Report,
    collects: bool,
}

impl Unread {
    pub fn read(mut self) -> Report {
        std::mem::take(&mut self.report)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if self.collects && !self.report.violations.is_empty() {
            emit::report(&self.report);
        }
    }
}

/// Panics with the violations, or prints them where a panic is not possible.
#[track_caller]
fn raise(deferred: Vec<Deferred>, may_panic: bool) {
    let panicking = std::thread::panicking();
    let may_panic = may_panic && !panicking && !context::is_ending();
    let untold = deferred.into_iter().filter(|each| may_panic || !each.shown);
    let violations: Vec<Violation> = untold.map(|each| each.violation).collect();
    if violations.is_empty() {
        return;
    }
    if may_panic {
        emit::panic(&violations);
    }
    emit::print(&violations);
    if !panicking {
        isolate::could_not_panic(&violations);
    }
}
