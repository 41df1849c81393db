//! What a judge returns: a verdict in bytes, with the evidence that a report needs.

use std::sync::Arc;

use super::{Block, Site, StepId};
use crate::{Place, Size};

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub step: StepId,
    pub place: Place,
    pub cause: Cause,
    /// Every site of the place. Empty for counters and gauges.
    pub sites: Arc<[Site]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// One stack made `count` large allocations in the step, of which `first` was the first.
    Allocation { first: Block, count: u64 },
    /// The level is `excess` above the one that was set in step `since`. Freed blocks from before
    /// the guard have made up for a further `offset`.
    Growth {
        excess: Size,
        since: StepId,
        offset: Size,
    },
    /// The step rose by `rise`, and the baseline by at most `baseline`.
    Spike { rise: Size, baseline: Size },
}
