//! One guard's life: it starts, takes steps and finishes. Events go in, and a report comes out.
//!
//! A live guard and a replayed one are the same [`Session`]. They differ in how they share it, which
//! [`SessionHandle`] hides.

mod allowances;
mod live_block;
mod log;
mod review;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use live_block::LiveBlock;
use log::ViolationLog;
pub(crate) use review::{Moment, Repeats, leaks_so_far, review};

use crate::config::{Rules, Suppressions};
use crate::engine::{Alarm, Cause, Judge, Lookout};
use crate::model::{
    Check, Ending, Epoch, GuardId, Layer, Place, Reach, Reading, Role, Search, Size, Source,
    StepId, Symbols,
};
use crate::report::keepers::Inquiry;
use crate::report::{Notice, Report, Stats, notices, profile};

pub(crate) struct Session {
    pub name: String,
    pub judge: Judge,
    pub suppressions: Arc<Suppressions>,
    pub watched: Vec<Source>,
    /// The widest that any step has reached.
    pub reach: Reach,
    pub notices: Vec<Notice>,
    lookout: Option<Lookout>,
    log: ViolationLog,
    /// Whether growth is being reviewed that a suppression may yet excuse.
    is_reviewing_growth: bool,
    allowances: allowances::Allowances,
}

/// Who gets a guard's report. Naming its sites means loading the program's debug information, which
/// is not done for a report that passes and is thrown away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Reader,
    Nobody,
}

/// What a guard's handles share. Blocks that outlive the guard keep this alive, but not its session.
pub(crate) struct SessionCell<H> {
    /// `None` before the guard starts and once it has ended.
    pub session: Option<Box<Session>>,
    /// The guards that carry on from this warm-up.
    successors: Vec<H>,
}

/// A shared handle on a guard's session: behind a lock in a live program, plain in a replay.
pub(crate) trait SessionHandle: Clone {
    fn id(&self) -> GuardId;

    /// The epoch that its first step began.
    fn epoch(&self) -> Epoch;

    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R;

    /// How much more fits in a place. Only a live guard can ask the card.
    fn room(&self, _place: Place) -> Option<Size> {
        None
    }

    /// What keeps a leak alive. `None` unless keepers are asked for.
    fn keepers(&self, _inquiry: &Inquiry) -> Option<Search> {
        None
    }

    /// Runs `work`, unless the guard has ended.
    #[inline]
    fn with<R>(&self, work: impl FnOnce(&mut Session) -> R) -> Option<R> {
        self.with_cell(|cell| cell.session.as_deref_mut().map(work))
    }

    /// Starts the session, and says whether it could carry on from `warm_up`.
    fn start(&self, mut session: Session, warm_up: Option<&Self>) -> bool {
        let install = |session| self.with_cell(|cell| cell.session = Some(Box::new(session)));
        let Some(warm_up) = warm_up else {
            install(session);
            return false;
        };
        // The copy is made inside the warm-up's cell, so each free reaches the copy or its original.
        warm_up.with_cell(|cell| {
            let rules = session.judge.rules().clone();
            let judge = cell
                .session
                .as_ref()
                .and_then(|it| it.judge.successor(rules));
            let carries_on = judge.map(|judge| session.judge = judge).is_some();
            install(session);
            if carries_on {
                cell.successors.retain(|next| next.with(|_| ()).is_some());
                cell.successors.push(self.clone());
            }
            carries_on
        })
    }

    /// Ends the session and returns its report, unless it has ended already. Close its steps first.
    fn finish(&self, audience: Audience, symbols: &dyn Symbols) -> Option<Report> {
        let (session, is_followed) =
            self.with_cell(|cell| (cell.session.take(), !cell.successors.is_empty()));
        Some(session?.into_report(is_followed, audience, symbols))
    }
}

impl<H> Default for SessionCell<H> {
    fn default() -> Self {
        let (session, successors) = Default::default();
        Self {
            session,
            successors,
        }
    }
}

impl Session {
    pub fn new(name: String, rules: Rules, role: Role, suppressions: Arc<Suppressions>) -> Self {
        Self {
            name,
            lookout: rules.is_adaptive.then(Lookout::default),
            judge: Judge::new(rules, role),
            suppressions,
            watched: Vec::new(),
            reach: Reach::default(),
            notices: Vec::new(),
            log: ViolationLog::default(),
            is_reviewing_growth: false,
            allowances: Default::default(),
        }
    }

    #[inline]
    pub fn begin(&mut self, reach: Reach) -> StepId {
        self.reach = self.reach.max(reach);
        self.judge.begin()
    }

    /// Explains the violation that `step` has already brought in `place`, if there is one.
    #[cfg(feature = "cli")]
    pub fn add_keepers(&mut self, place: Place, step: StepId, search: &Search) {
        for it in self.log.violations_mut() {
            if (it.place, it.last_step) == (place, step.0)
                && it.may_have_keepers()
                && !it.was_searched
            {
                it.explain_keepers(search.clone());
            }
        }
    }

    /// Closes a step, and returns the alarms to [`review`].
    #[inline]
    pub fn end(&mut self, step: StepId, ending: Ending, readings: &[Reading]) -> Vec<Alarm> {
        self.judge.is_thorough = !self.suppressions.entries().is_empty();
        let alarms = self.judge.end(step, ending, readings);
        // Passing on the empty list would copy it through memory.
        if alarms.capacity() == 0 && self.lookout.is_none() {
            return Vec::new();
        }
        self.sift(alarms, (step, ending), readings)
    }

    #[inline(never)]
    fn sift(
        &mut self,
        mut alarms: Vec<Alarm>,
        (step, ending): (StepId, Ending),
        readings: &[Reading],
    ) -> Vec<Alarm> {
        if !alarms.is_empty() {
            self.claim_growth(&mut alarms);
        }
        if let Some(lookout) = self.lookout.as_mut().filter(|_| ending == Ending::Ended) {
            let is_accounted_for = || self.log.accounts_for_the_driver();
            lookout.step_ended(
                (step, readings),
                &mut self.judge,
                &mut alarms,
                is_accounted_for,
            );
        }
        alarms
    }

    /// Whether the driver's calls are to be watched now, for a guard that does not always watch them.
    #[inline]
    pub fn wants_stacks(&self) -> Option<bool> {
        self.lookout.as_ref().map(Lookout::wants_stacks)
    }

    /// The alarms of the run as a whole, for a guard that carries on.
    fn alarms_so_far(&mut self) -> Vec<Alarm> {
        let mut alarms = self.judge.look_back();
        self.lookout
            .iter()
            .for_each(|it| it.drop_stale(&mut alarms));
        alarms
    }

    /// The same for a guard that ends.
    pub fn last_alarms(&mut self) -> Vec<Alarm> {
        let mut alarms = self.judge.look_back();
        if let Some(lookout) = &mut self.lookout {
            lookout.finish(&mut alarms, self.log.accounts_for_the_driver());
        }
        alarms
    }

    /// Its figures now, but for the leak rate, which takes a [`leaks_so_far`].
    pub fn stats(&self) -> Stats {
        let mut usage = self.judge.usage();
        // An adaptive guard knows only some of the driver's blocks.
        usage.retain(|it| self.lookout.is_none() || !it.place.is_drivers());
        Stats {
            name: self.name.clone(),
            steps: self.judge.ended_steps(),
            violations: self.log.count(),
            usage,
            leak_per_step: Size::ZERO,
        }
    }

    /// A review is slow, and the steps that end meanwhile on other threads must not raise the same growth.
    #[cold]
    fn claim_growth(&mut self, alarms: &mut Vec<Alarm>) {
        let is_growth = |alarm: &Alarm| matches!(alarm.cause, Cause::Growth { .. });
        // A lookout may drop an alarm, which then gets no review.
        let is_adaptive = |it: &Alarm| {
            self.lookout.is_some() && (it.place.is_drivers() || it.place.layer == Layer::Counters)
        };
        if self.suppressions.entries().is_empty() || alarms.iter().any(is_adaptive) {
            alarms
                .iter()
                .filter(|it| is_growth(it))
                .for_each(|it| self.judge.reported(it));
        } else if self.is_reviewing_growth {
            alarms.retain(|it| !is_growth(it));
        } else {
            self.is_reviewing_growth = alarms.iter().any(is_growth);
        }
    }

    /// `is_followed` says whether any guard has carried on from this one.
    fn into_report(
        mut self,
        is_followed: bool,
        audience: Audience,
        symbols: &dyn Symbols,
    ) -> Report {
        let (name, mut judge) = (self.name, self.judge);
        self.notices.extend(self.log.unused(&self.suppressions));
        let violations = self.log.into_violations();
        let is_idle = judge.judged_steps() == 0 && violations.is_empty();
        self.notices.extend(match judge.role() {
            Role::WarmUp => (!is_followed).then(|| notices::unused_warm_up(&name)),
            Role::SteadyState => is_idle.then(|| notices::no_steady_step(&name, &judge)),
        });
        // A leak makes the driver's pool take more memory too, which is no refill.
        let mut refilling: Vec<_> = judge.refilling().collect();
        for growth in violations
            .iter()
            .filter(|it| matches!(it.check, Check::Growth | Check::Leak))
        {
            refilling.retain(|&place| place != growth.place);
        }
        let is_read = audience == Audience::Reader || !violations.is_empty();
        let mut report = Report {
            name,
            rule: judge.rules().rule,
            steps: judge.ended_steps(),
            judged_steps: judge.judged_steps(),
            steady_steps: judge.steady_steps(),
            warm_up: judge.take_warm_up(),
            allowed: judge.allowed(),
            usage: judge.usage(),
            advice: refilling.into_iter().map(notices::refills).collect(),
            violations,
            notices: self.notices,
            watched: self.watched,
            threads: self.reach,
        };
        if is_read {
            let mut stacks = judge.into_usage_by_stack();
            for usage in &mut report.usage {
                usage.sites =
                    profile::sites(stacks.remove(&usage.place).unwrap_or_default(), symbols);
            }
        }
        report
    }
}
