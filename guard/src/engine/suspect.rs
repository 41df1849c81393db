//! What an adaptive guard's window has warned of. Its blocks are no longer followed, so the totals must tell
//! whether it stops.

use super::alarm::{Alarm, Cause, Severity};
use super::criterion::{NEGLIGIBLE, Verdict};
use crate::model::{Size, StepId};

/// The highest floor of the totals by some step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub step: StepId,
    pub record: Size,
}

impl Mark {
    fn steps_since(self, earlier: Self) -> u64 {
        self.step.0.saturating_sub(earlier.step.0).max(1)
    }

    fn rate_since(self, earlier: Self) -> f64 {
        (self.record - earlier.record).get() as f64 / self.steps_since(earlier) as f64
    }
}

#[derive(Debug)]
pub(super) struct Suspect {
    alarms: Vec<Alarm>,
    /// The start and the end of its window.
    opened: Mark,
    closed: Mark,
    /// The end of the latest stretch that is as long as the window.
    latest: Mark,
    /// Whether the totals stood still in that stretch, and in any since the window.
    has_stopped: bool,
    has_ever_stopped: bool,
}

impl Suspect {
    pub fn new(alarms: Vec<Alarm>, opened: Mark, closed: Mark) -> Self {
        Self {
            alarms,
            opened,
            closed,
            latest: closed,
            has_stopped: false,
            has_ever_stopped: false,
        }
    }

    pub fn follow(&mut self, now: Mark) {
        if now.steps_since(self.latest) >= self.closed.steps_since(self.opened) {
            let usual = self.closed.rate_since(self.opened);
            self.has_stopped = now.rate_since(self.latest) < NEGLIGIBLE * usual;
            self.has_ever_stopped |= self.has_stopped;
            self.latest = now;
        }
    }

    /// Its alarms for the last verdict, unless it has stopped. `others` include those of the totals.
    pub fn last_alarms(mut self, others: &[Alarm]) -> Vec<Alarm> {
        let of_totals = others.iter().filter(|it| it.place.is_total_of_driver());
        let starts = of_totals.filter_map(|alarm| match alarm.cause {
            Cause::Leak {
                of_total: Some(Verdict::Leak(gain)),
                ..
            } => Some(StepId(gain.since_step)),
            _ => None,
        });
        let goes_on = match starts.min() {
            // A rise that began after a standstill has some other cause.
            Some(start) => start <= self.closed.step || !self.has_ever_stopped,
            None => !self.has_stopped,
        };
        self.alarms.retain(|_| goes_on);
        for alarm in &mut self.alarms {
            if let Cause::Leak { severity, .. } = &mut alarm.cause {
                *severity = Severity::Violation;
            }
        }
        self.alarms
    }
}
