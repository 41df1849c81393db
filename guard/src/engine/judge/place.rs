//! One place's statistics and checks.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::config::Rules;
use crate::engine::alarm::{Alarm, Cause};
use crate::engine::checks::{self, Checker, StepEnd};
use crate::engine::schedule::{Phase, Span};
use crate::engine::stack_usage::StackUsage;
use crate::engine::statistics::Statistics;
use crate::model::{Check, Place, Reading, Role, StepId, signed};

#[derive(Clone, Debug)]
pub(super) struct PlaceState {
    pub statistics: Statistics,
    pub checkers: Vec<Box<dyn Checker>>,
}

/// The parts of a [`StepEnd`] that the judge supplies.
#[derive(Clone, Copy)]
pub(super) struct Closed {
    pub step: StepId,
    pub phase: Phase,
    pub is_whole: bool,
    pub span: Span,
}

impl Closed {
    #[inline]
    fn with<'a>(self, statistics: &'a mut Statistics, rules: &'a Rules) -> StepEnd<'a> {
        StepEnd {
            step: self.step,
            phase: self.phase,
            is_whole: self.is_whole,
            span: self.span,
            statistics,
            rules,
        }
    }
}

impl PlaceState {
    /// A `#[warm_up]` runs every check, since it cannot know the rule that will follow it.
    #[cold]
    pub fn new(place: Place, rules: &Rules, role: Role) -> Self {
        let mut checkers = checks::all();
        checkers.retain(|checker| role == Role::WarmUp || rules.applies(checker.check()));
        Self {
            statistics: Statistics::new(place),
            checkers,
        }
    }

    pub fn restart_leak_check(&mut self) {
        let is_leak = |it: &dyn Checker| it.check() == Check::Leak;
        self.checkers.retain(|it| !is_leak(&**it));
        (self.checkers).extend(checks::all().into_iter().filter(|it| is_leak(&**it)));
        self.statistics.end_set_up();
    }

    /// Closes a step in a place that has blocks, and returns what the step has broken.
    #[inline]
    pub fn close(&mut self, closed: Closed, rules: &Rules) -> Vec<Cause> {
        let (statistics, mut causes) = (&mut self.statistics, Vec::new());
        let done = statistics.close(closed.step);
        if closed.is_whole {
            statistics.note_end();
            if closed.phase != Phase::Steady {
                statistics.extend_baseline(closed.phase);
            }
        }
        let mut end = closed.with(statistics, rules);
        for checker in &mut self.checkers {
            checker.step_ended(&mut end, done.as_ref(), &mut causes);
        }
        causes
    }

    /// Closes a step in a place that only has a total, and adds its alarms.
    #[inline]
    pub fn read(
        &mut self,
        reading: &Reading,
        closed: Closed,
        rules: &Rules,
        alarms: &mut Vec<Alarm>,
    ) {
        let (statistics, step) = (&mut self.statistics, closed.step);
        let highest = reading.used + reading.transient.unwrap_or_default();
        statistics.live = signed(reading.used);
        statistics.reach(signed(highest), step);
        statistics.note_end();
        let mut end = closed.with(statistics, rules);
        let checkers = self.checkers.iter_mut();
        let causes = checkers.filter_map(|it| it.total_read(&mut end, reading));
        alarms.extend(causes.map(|cause| Alarm {
            step,
            place: reading.place,
            cause,
            stacks: Arc::default(),
        }));
    }

    /// Adds an alarm for each cause, with the stacks that may bear on it. Copying no others keeps a run with
    /// many violations linear.
    #[cold]
    pub fn raise(
        &self,
        step: StepId,
        causes: &[Cause],
        is_thorough: bool,
        alarms: &mut Vec<Alarm>,
    ) {
        let statistics = &self.statistics;
        let always = |stack: &StackUsage| is_thorough || stack.warm_up.blocks > 0;
        let allocating = causes.iter().filter_map(|cause| match cause {
            Cause::Allocation { first, .. } => Some(first.stack),
            _ => None,
        });
        let allocating: FxHashSet<_> = allocating.collect();
        for causes in causes.chunk_by(|a, b| a.check() == b.check()) {
            let stacks: Arc<[_]> = Arc::from(match causes[0] {
                Cause::Allocation { .. } => {
                    statistics.stacks(|it| always(it) || allocating.contains(&it.stack))
                }
                Cause::Growth { .. } => statistics.settled_stacks(|it| {
                    always(it) || it.live != it.baseline || it.live != it.settled
                }),
                _ => statistics.stacks(|_| true),
            });
            alarms.extend(causes.iter().map(|&cause| Alarm {
                step,
                place: statistics.place,
                cause,
                stacks: stacks.clone(),
            }));
        }
    }
}

/// The position of a place among `states`, which gain it if they lack it.
#[inline(always)]
pub(super) fn position(
    states: &mut Vec<PlaceState>,
    place: Place,
    rules: &Rules,
    role: Role,
) -> usize {
    for (position, state) in states.iter().enumerate() {
        if state.statistics.place == place {
            return position;
        }
    }
    states.push(PlaceState::new(place, rules, role));
    states.len() - 1
}
