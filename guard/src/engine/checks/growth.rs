//! The growth check: no more may be live at a step's end than at any in the baseline.

use super::{Checker, StepEnd};
use crate::engine::alarm::Cause;
use crate::engine::schedule::Phase;
use crate::engine::statistics::{Statistics, StepStatistics};
use crate::model::{Check, Reading, SignedBytes, StepId, signed, size};

#[derive(Clone, Debug, Default)]
pub(super) struct Growth {
    /// The baseline's highest statistic, and the last step that is known to have kept to it.
    ceiling: SignedBytes,
    since: StepId,
    /// From re-arming until a step of the new baseline has ended, the ceiling does not hold.
    is_rearmed: bool,
    /// What freed blocks from before the guard have made up for, ever and since the ceiling was set.
    offset: SignedBytes,
    recent_offset: SignedBytes,
}

impl Growth {
    fn excess(&self, statistics: &Statistics) -> SignedBytes {
        statistics.kept() - self.offset - self.ceiling
    }

    fn verdict(&self, end: &StepEnd) -> Option<Cause> {
        let excess = size(self.excess(end.statistics));
        let (since, offset) = (self.since, size(self.recent_offset));
        let is_large = excess >= end.rules.large(end.statistics.place) && !self.is_rearmed;
        is_large.then_some(Cause::Growth {
            excess,
            since,
            offset,
        })
    }
}

impl Checker for Growth {
    fn check(&self) -> Check {
        Check::Growth
    }

    fn step_ended(
        &mut self,
        end: &mut StepEnd,
        done: Option<&StepStatistics>,
        causes: &mut Vec<Cause>,
    ) {
        let offset = done.map_or(0, StepStatistics::offset);
        self.offset += offset;
        self.recent_offset += offset;
        match end.phase {
            _ if !end.is_whole => {}
            Phase::Steady => causes.extend(done.and_then(|_| self.verdict(end))),
            _ if self.is_rearmed || self.excess(end.statistics) >= 0 => {
                self.reported(end.step, end.statistics)
            }
            _ => {}
        }
    }

    fn total_read(&mut self, end: &mut StepEnd, reading: &Reading) -> Option<Cause> {
        // A total cannot show when an allowed block is freed, so it raises the ceiling only as far
        // as it has to. Otherwise each checkpoint would hide a little more of a leak.
        let excess = self.excess(end.statistics).max(0);
        self.ceiling += match end.phase {
            Phase::Steady => excess.min(signed(reading.allowed)),
            _ => excess,
        };
        if self.excess(end.statistics) <= 0 {
            self.since = end.step;
        }
        self.verdict(end)
    }

    /// Makes the present level the one that growth is measured from.
    fn reported(&mut self, step: StepId, statistics: &mut Statistics) {
        self.ceiling += self.excess(statistics);
        (self.since, self.recent_offset, self.is_rearmed) = (step, 0, false);
        statistics.rebase();
    }

    fn rearm(&mut self) {
        self.is_rearmed = true;
    }
}
