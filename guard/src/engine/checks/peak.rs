//! The peak check: no more than the limit may be in use at once, in the warm-up or after it.

use super::{Checker, StepEnd};
use crate::engine::alarm::Cause;
use crate::engine::statistics::StepStatistics;
use crate::model::{Check, Reading, signed, size};

/// The statistics follow the peak anyway, so this has no state and costs an allocation nothing.
#[derive(Clone, Debug)]
pub(super) struct Peak;

impl Peak {
    /// A peak is judged when its own step has closed, or at the first chance after that, as one from a
    /// `#[warm_up]` is. From then on, any allocation that passes the limit makes a new peak.
    fn verdict(end: &mut StepEnd) -> Option<Cause> {
        let (limit, peak) = (end.rules.peak?, end.statistics.new_peak);
        let place = end.statistics.place;
        if peak.bytes <= signed(limit) || place.counts_objects() || place.is_remainder() {
            return None;
        }
        if peak.step > end.span.latest || end.statistics.is_open(peak.step) {
            return None;
        }
        end.statistics.new_peak.bytes = signed(limit);
        Some(Cause::Peak {
            bytes: size(peak.bytes),
            step: peak.step,
            limit,
        })
    }
}

impl Checker for Peak {
    fn check(&self) -> Check {
        Check::Peak
    }

    fn step_ended(
        &mut self,
        end: &mut StepEnd,
        _: Option<&StepStatistics>,
        causes: &mut Vec<Cause>,
    ) {
        // A step that turned out to be none has no verdict, and must not use up another's.
        if end.step <= end.span.latest {
            causes.extend(Self::verdict(end));
        }
    }

    fn total_read(&mut self, end: &mut StepEnd, _: &Reading) -> Option<Cause> {
        Self::verdict(end)
    }

    fn rearm(&mut self) {}
}
