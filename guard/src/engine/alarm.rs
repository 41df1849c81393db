//! What a check raises: a verdict in bytes, with the evidence that a report needs.

use std::sync::Arc;

use super::StackUsage;
use super::criterion::Verdict;
use super::schedule::Span;
use super::statistics::Serial;
use crate::model::{Block, Check, Place, Size, StepId};

#[derive(Clone, Debug)]
pub(crate) struct Alarm {
    pub step: StepId,
    pub place: Place,
    pub cause: Cause,
    /// Every stack that has allocated in the place. Counters and gauges have none.
    pub stacks: Arc<[StackUsage]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// One stack made `count` large allocations in the step, of which `first` was the first.
    Allocation {
        first: Block,
        serial: Serial,
        count: u64,
    },
    /// The level is `excess` above the one that was set in step `since`. Freed blocks from before
    /// the guard have made up for a further `offset`.
    Growth {
        excess: Size,
        since: StepId,
        offset: Size,
    },
    /// The step rose by `rise`, and the baseline by at most `baseline`.
    Spike { rise: Size, baseline: Size },
    /// In `step`, `bytes` were in use at once, which is more than `limit`.
    Peak {
        bytes: Size,
        step: StepId,
        limit: Size,
    },
    /// The sites hold enough to be judged over `span`, or a total has been.
    Leak {
        span: Span,
        of_total: Option<Verdict>,
        severity: Severity,
    },
}

/// What comes of a leak that a look finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// The run goes on, and the growth may yet stop.
    Warning,
    Violation,
}

impl Cause {
    pub fn check(&self) -> Check {
        match self {
            Self::Allocation { .. } => Check::Allocation,
            Self::Growth { .. } => Check::Growth,
            Self::Spike { .. } => Check::Spike,
            Self::Leak { .. } => Check::Leak,
            Self::Peak { .. } => Check::Peak,
        }
    }

    /// Alarms come in the order of the checks, and allocations in the order in which they were made.
    pub(super) fn order(&self) -> impl Ord + use<> {
        let serial = match self {
            Self::Allocation { serial, .. } => Some(*serial),
            _ => None,
        };
        (self.check() as u8, serial)
    }
}
