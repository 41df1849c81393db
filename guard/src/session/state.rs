//! What is known of one guard, and the one function that takes its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allowances::Allowances;
use super::event::Event;
use super::violations::Violations;
use super::warnings::Warnings;
use crate::config::{Rules, Suppressions};
use crate::engine::{AdaptiveWatch, Alarm, Cause, Judge, Severity};
use crate::model::{
    Check, Clock, DeviceTotals, DeviceUsage, Ending, Exemption, Layer, Ordinal, Place, Reach,
    Reading, Role, Size, Source, StepId, Symbols,
};
use crate::report::{Notice, NoticeKind, Report, Stats, Violation, notices, profile};

pub(crate) struct Session {
    pub name: String,
    pub judge: Judge,
    pub suppressions: Arc<Suppressions>,
    pub watched: Vec<Source>,
    /// The widest that any step has reached.
    pub reach: Reach,
    pub notices: Vec<Notice>,
    pub allowances: Allowances,
    /// The latest reading of each device.
    pub(super) devices: BTreeMap<Ordinal, DeviceUsage>,
    /// It is kept if the guard finds its own steps.
    pub(super) clock: Option<Clock>,
    pub(super) adaptive: Option<AdaptiveWatch>,
    pub(super) violations: Violations,
    pub(super) warnings: Warnings,
    /// Whether growth is being reviewed that a suppression may yet excuse.
    pub(super) is_reviewing_growth: bool,
}

/// Who gets a guard's report. Naming its sites means loading the program's debug information, which
/// is not done for a report that passes and is thrown away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Reader,
    Nobody,
}

impl Session {
    pub fn new(name: String, rules: Rules, role: Role, suppressions: Arc<Suppressions>) -> Self {
        Self {
            name,
            adaptive: rules.is_adaptive.then(AdaptiveWatch::default),
            clock: rules.finds_steps.then(Clock::default),
            judge: Judge::new(rules, role),
            suppressions,
            watched: Vec::new(),
            reach: Reach::default(),
            notices: Vec::new(),
            violations: Violations::default(),
            warnings: Warnings::default(),
            is_reviewing_growth: false,
            allowances: Default::default(),
            devices: BTreeMap::new(),
        }
    }

    /// Takes an event, and returns its alarms for a review. Only a step's end and a request have any.
    #[inline(always)]
    pub fn apply(&mut self, event: Event) -> Vec<Alarm> {
        let judge = &mut self.judge;
        match event {
            Event::Began(_, reach) => {
                self.reach = self.reach.max(reach);
                judge.begin();
            }
            Event::Ended(step, ending, readings) => return self.end(step, ending, readings),
            Event::Allocated(key, size, marks, provenance) => {
                judge.allocate(key, size, marks, provenance.copied().unwrap_or_default())
            }
            Event::Freed(key, size, during) => judge.free(key, size, during),
            Event::FreedOlder(step, block) => judge.free_from_before(block, step),
            Event::Allowed(reason, block) => judge.allow(reason, block),
            Event::Requested(step, block) => return judge.refuse(step, block),
            Event::Rearmed => judge.rearm(),
            Event::Timed(step, time) => _ = self.clock.as_mut().map(|it| it.note(step, time)),
            Event::SetUpEnded => judge.end_set_up(),
            Event::Watching(sources) => self.watched = sources.to_vec(),
            Event::Noticed(notice) => self.notices.push(notice.clone()),
            Event::Measured(devices) => self.divide(devices),
            Event::Searched(step, place, found) => {
                self.violations.add_keepers(step, place, found);
                self.warnings.add_keepers(step, place, found);
            }
        }
        Vec::new()
    }

    #[cold]
    fn divide(&mut self, devices: &[DeviceTotals]) {
        let step = StepId(self.judge.next_step().0 - 1);
        for &totals in devices {
            let sites = self.judge.live(Place::device(totals.device));
            (self.devices).insert(totals.device, DeviceUsage::new(totals, step, sites));
        }
    }

    /// Whether an exemption covers `size` more. If so, that counts against its limit until it is released.
    pub fn charge(&mut self, exemption: &Exemption, place: Place, size: Size) -> bool {
        let charged = self.allowances.charge(exemption, place, size);
        if charged.as_ref().is_err_and(|it| it.is_first) {
            let notice = notices::over_allowance(&self.name, exemption, place);
            self.notices.push(notice);
        }
        charged.is_ok()
    }

    #[inline(always)]
    fn end(&mut self, step: StepId, ending: Ending, readings: &[Reading]) -> Vec<Alarm> {
        self.judge.is_thorough = !self.suppressions.entries().is_empty();
        let alarms = self.judge.end(step, ending, readings);
        // Passing on the empty list would copy it through memory.
        if alarms.capacity() == 0 && self.adaptive.is_none() {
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
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| ending == Ending::Ended) {
            let is_accounted_for = || {
                self.violations.accounts_for_the_driver() || self.warnings.account_for_the_driver()
            };
            adaptive.step_ended(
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
        self.adaptive.as_ref().map(AdaptiveWatch::wants_stacks)
    }

    /// The alarms of the run as a whole, for a guard that carries on.
    pub(super) fn alarms_so_far(&mut self) -> Vec<Alarm> {
        let mut alarms = self.judge.look_back(Severity::Violation);
        self.adaptive
            .iter()
            .for_each(|it| it.drop_stale(&mut alarms));
        alarms
    }

    /// The same for a guard that ends.
    pub fn last_alarms(&mut self) -> Vec<Alarm> {
        let mut alarms = self.judge.look_back(Severity::Violation);
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.finish(&mut alarms, self.violations.accounts_for_the_driver());
        }
        alarms
    }

    /// Its statistics now, but for the leak rate, which takes a review.
    pub fn stats(&self) -> Stats {
        let mut usage = self.judge.usage();
        // An adaptive guard knows only some of the driver's blocks.
        usage.retain(|it| self.adaptive.is_none() || !it.place.is_from_driver());
        Stats {
            name: self.name.clone(),
            steps: self.judge.ended_steps(),
            violations: self.violations.count(),
            leak_warnings: self.warnings.count(),
            usage,
            leak_per_step: Size::ZERO,
        }
    }

    /// Its report if it ended now with these leaks, but for the sites of its usage.
    pub fn report_so_far(&self, leaks: Vec<Violation>) -> Report {
        let judge = &self.judge;
        let mut violations = self.violations.all().to_vec();
        violations.extend(leaks);
        let is_idle = judge.judged_steps() == 0 && violations.is_empty();
        let idle = is_idle.then(|| notices::no_steady_step(&self.name, judge));
        Report {
            name: self.name.clone(),
            rule: judge.rules().rule,
            steps: judge.ended_steps(),
            judged_steps: judge.judged_steps(),
            violations,
            usage: judge.usage(),
            notices: self.notices.iter().cloned().chain(idle).collect(),
            watched: self.watched.clone(),
            threads: self.reach,
            ..Report::default()
        }
    }

    /// A review is slow, and the steps that end meanwhile on other threads must not raise the same growth.
    #[cold]
    fn claim_growth(&mut self, alarms: &mut Vec<Alarm>) {
        let is_growth = |alarm: &Alarm| matches!(alarm.cause, Cause::Growth { .. });
        // The adaptive watch may drop an alarm, which then gets no review.
        let is_adaptive = |it: &Alarm| {
            self.adaptive.is_some()
                && (it.place.is_from_driver() || it.place.layer == Layer::Counters)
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
    pub(super) fn into_report(
        mut self,
        is_followed: bool,
        audience: Audience,
        symbols: &dyn Symbols,
    ) -> Report {
        let (name, mut judge) = (self.name, self.judge);
        self.notices.extend(self.warnings.notices());
        self.notices
            .extend(self.violations.unused(&self.suppressions));
        let violations = self.violations.into_violations();
        let is_blind = (self.notices.iter()).any(|it| it.kind == NoticeKind::NothingWatched);
        let is_idle = judge.judged_steps() == 0 && violations.is_empty() && !is_blind;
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
            devices: self.devices.into_values().collect(),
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
