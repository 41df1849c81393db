//! `watch = "adaptive"`: decides from the driver's totals when its blocks are worth their stacks.
//!
//! Stacks are taken during a *window* of steps. The verdict on the window's blocks then takes the place
//! of the totals', which has no line. This is all derived from the readings, so a replay does the same.

use super::alarm::{Alarm, Cause, Severity};
use super::floors::Floors;
use super::judge::Judge;
use super::looks::Look;
use super::suspect::{Mark, Suspect};
use crate::model::{Check, Reading, StepId};

/// Under `no_growth`, a window lasts this many times as long as the totals took to grow.
const MARGIN: u64 = 4;

/// Where steps overlap, the others carry on for the 10 ms or more that one takes to attach CUPTI. So a
/// window then lasts for at least this many.
const LEAST_OVERLAPPING_STEPS: u64 = 512;

/// A pause of this many windows keeps the mean cost of stacks, about 12% of a step, under 1%.
const WINDOWS_IN_A_PAUSE: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct AdaptiveWatch {
    floors: Floors,
    window: Option<Window>,
    /// The first step of the latest window.
    window_start: Option<StepId>,
    /// No window opens before this step.
    pause_until: StepId,
    has_looked: bool,
    suspect: Option<Suspect>,
}

#[derive(Debug)]
struct Window {
    opened: Mark,
    last_step: StepId,
    /// The growth of the totals that opened it, which is told if the blocks show none.
    held_back: Vec<Alarm>,
}

impl AdaptiveWatch {
    #[inline]
    pub fn wants_stacks(&self) -> bool {
        self.window.is_some()
    }

    pub fn window_start(&self) -> Option<StepId> {
        self.window_start
    }

    /// Opens and closes windows, and leaves in `alarms` those that are to be told. `is_accounted_for` says
    /// whether an earlier window has found what makes the totals rise.
    pub fn step_ended(
        &mut self,
        (step, readings): (StepId, &[Reading]),
        judge: &mut Judge,
        alarms: &mut Vec<Alarm>,
        is_accounted_for: impl Fn() -> bool,
    ) {
        let steps_to_name = self.floors.read(step, readings, judge.rules());
        let now = self.mark(step);
        self.suspect.iter_mut().for_each(|it| it.follow(now));
        let of_totals: Vec<_> = alarms.extract_if(.., |it| is_gain_of_totals(it)).collect();
        let is_open = self.window.is_some();
        alarms.retain(|it| match it.cause.check() {
            Check::Growth => is_open || !it.place.is_from_driver(),
            Check::Leak | Check::Spike => !it.place.is_from_driver(),
            _ => true,
        });
        let grown_over = of_totals.iter().find_map(|alarm| match alarm.cause {
            Cause::Growth { since, .. } => Some(step.0.saturating_sub(since.0)),
            _ => None,
        });
        if let Some(window) = &self.window {
            let is_named = alarms
                .iter()
                .any(|it| it.place.is_from_driver() && it.cause.check() == Check::Growth);
            if is_named || step >= window.last_step {
                self.close(step, judge, alarms, is_named);
            }
        } else if step < self.pause_until {
            alarms.extend(of_totals.into_iter().filter(|_| !is_accounted_for()));
        } else if let Some(steps) = grown_over {
            let steps = steps.saturating_add(1).saturating_mul(MARGIN);
            self.open(step, steps, judge, of_totals);
        } else if judge.rules().applies(Check::Leak)
            && let Some(steps) = steps_to_name
        {
            self.open(step, steps, judge, Vec::new());
        } else if self.has_looked {
            alarms.extend(of_totals.into_iter().filter(|_| !is_accounted_for()));
        }
    }

    fn mark(&self, step: StepId) -> Mark {
        let record = self.floors.record();
        Mark { step, record }
    }

    fn open(&mut self, step: StepId, steps: u64, judge: &mut Judge, held_back: Vec<Alarm>) {
        let steps = match judge.open_steps().is_empty() {
            true => steps,
            false => steps.max(LEAST_OVERLAPPING_STEPS),
        };
        let last_step = StepId(step.0.saturating_add(steps));
        judge.open_window();
        self.window = Some(Window {
            opened: self.mark(step),
            last_step,
            held_back,
        });
        self.window_start = Some(StepId(step.0 + 1));
        self.floors.end_rise();
    }

    fn close(&mut self, step: StepId, judge: &mut Judge, alarms: &mut Vec<Alarm>, is_named: bool) {
        let Some(window) = self.window.take() else {
            return;
        };
        alarms.extend(window.held_back.into_iter().filter(|_| !is_named));
        // A site that gained while the totals stood still only took the place of another.
        if self.floors.end_rise() {
            let severity = Look::Doubling.severity(judge.rules());
            let mut of_window = judge.look_back(severity);
            of_window.retain(|it| it.place.is_from_driver());
            if severity == Severity::Warning && !of_window.is_empty() {
                let (opened, closed) = (window.opened, self.mark(step));
                self.suspect = Some(Suspect::new(of_window.clone(), opened, closed));
            }
            alarms.extend(of_window);
        }
        let steps = step.0.saturating_sub(self.window_start.unwrap_or(step).0) + 1;
        let pause = steps.saturating_mul(WINDOWS_IN_A_PAUSE).max(step.0);
        (self.pause_until, self.has_looked) = (StepId(step.0.saturating_add(pause)), true);
    }

    /// Leaves out the blocks of a window that has closed, which are no longer followed.
    pub fn drop_stale(&self, alarms: &mut Vec<Alarm>) {
        alarms.retain(|it| self.window.is_some() || !it.place.is_from_driver());
    }

    /// The guard ends. What a window has warned of stands if it goes on, and otherwise the totals have the
    /// last word, unless a window has accounted for them.
    pub fn finish(&mut self, alarms: &mut Vec<Alarm>, is_accounted_for: bool) {
        self.drop_stale(alarms);
        if let Some(suspect) = self.suspect.take() {
            let standing = suspect.last_alarms(alarms);
            alarms.extend(standing);
        }
        alarms.retain(|it| !(is_accounted_for && is_gain_of_totals(it)));
        alarms.extend(self.window.take().into_iter().flat_map(|it| it.held_back));
    }
}

fn is_gain_of_totals(alarm: &Alarm) -> bool {
    alarm.place.is_total_of_driver() && matches!(alarm.cause.check(), Check::Growth | Check::Leak)
}
