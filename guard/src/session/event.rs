//! What a session is told, by a live guard and by a replay alike.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::BlockKey;
use crate::model::{
    Block, DeviceTotals, Ending, Marks, Place, Provenance, Reach, Reading, Search, Size, Source,
    StepId,
};
use crate::report::Notice;

/// Something that has happened to a guard. Allocations and frees wait in its log, so this stays small.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// The judge's next step has begun.
    Began(StepId, Reach),
    /// A step has closed, and the counters and gauges said this.
    Ended(StepId, Ending, &'a [Reading]),
    Allocated(BlockKey, Size, Marks, Option<&'a Provenance<'a>>),
    /// With the guard's step on the freeing thread, or `StepId::BETWEEN` if it has none there.
    Freed(BlockKey, Size, StepId),
    /// A step has freed a block from before the guard.
    FreedOlder(StepId, &'a Block),
    /// A block was allocated inside an `allow` with this reason.
    Allowed(&'a Arc<str>, &'a Block),
    /// A wrapping allocator asks whether a step may have this block.
    Requested(StepId, &'a Block),
    /// A new warm-up starts.
    Rearmed,
    /// A guard that finds its own steps is about to end this one, so long after its start.
    Timed(StepId, Duration),
    /// Such a guard has found that its steps so far were set-up.
    SetUpEnded,
    /// These are the sources from now on.
    Watching(&'a [Source]),
    Noticed(&'a Notice),
    /// The driver and NVML have been asked about the devices.
    Measured(&'a [DeviceTotals]),
    /// The keepers of a step's violation in a place have been looked for.
    Searched(StepId, Place, &'a Search),
}

const _: () = assert!(size_of::<Event>() <= 48);
