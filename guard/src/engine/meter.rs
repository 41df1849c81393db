//! The growth and spike checks for a place that only has a total: counters and gauges.

use super::judge::Phase;
use super::{Cause, Rules, StepId};
use crate::{Place, Size, Usage};

/// What a counter or a gauge said at the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub place: Place,
    pub used: Size,
    /// How far the step's peak was above both its start and its end, where that is known.
    pub transient: Option<Size>,
    /// What the step's `allow` scopes added.
    pub allowed: Size,
}

#[derive(Clone, Debug)]
pub(super) struct Meter {
    pub place: Place,
    used: Size,
    peak: Size,
    ceiling: Size,
    /// The last step that ended at or under the ceiling.
    calm: StepId,
    transient: Size,
}

impl Meter {
    /// The first reading is a baseline whenever it comes: nothing is known of the time before it.
    pub fn new(first: &Reading, step: StepId) -> Self {
        let Reading {
            place,
            used,
            transient,
            ..
        } = *first;
        Self {
            place,
            used,
            peak: used,
            ceiling: used,
            calm: step,
            transient: transient.unwrap_or_default(),
        }
    }

    pub fn read(
        &mut self,
        reading: &Reading,
        step: StepId,
        phase: Phase,
        rules: &Rules,
    ) -> [Option<Cause>; 2] {
        self.used = reading.used;
        self.peak = self
            .peak
            .max(reading.used + reading.transient.unwrap_or_default());
        // A total cannot show when an allowed block is freed, so it raises the ceiling only as far
        // as it has to. Otherwise each checkpoint would hide a little more of a leak.
        self.ceiling += reading.allowed.min(self.used - self.ceiling);
        if phase != Phase::Steady {
            self.ceiling = self.ceiling.max(self.used);
            self.transient = self.transient.max(reading.transient.unwrap_or_default());
        }
        let excess = self.used - self.ceiling;
        if excess == Size::ZERO {
            self.calm = step;
        }
        let growth = Cause::Growth {
            excess,
            since: self.calm,
            offset: Size::ZERO,
        };
        let spike = reading.transient.zip(rules.headroom(self.place));
        [
            (excess >= rules.large(self.place)).then_some(growth),
            spike
                .filter(|&(rise, headroom)| rise - self.transient >= headroom)
                .map(|(rise, _)| Cause::Spike {
                    rise,
                    baseline: self.transient,
                }),
        ]
    }

    pub fn rebase(&mut self, step: StepId) {
        (self.ceiling, self.calm) = (self.used, step);
    }

    pub fn usage(&self) -> Usage {
        Usage {
            place: self.place,
            live: self.used,
            peak: self.peak,
        }
    }
}
