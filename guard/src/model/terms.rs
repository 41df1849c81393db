//! The terms in which a guard describes its run: checks, sources, threads and statistics.

use std::sync::Arc;

use super::{Layer, Size};

/// The checks. `strict` is allocation and growth, `no_growth` is growth and spike, and `no_leak` is leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Check {
    /// A large allocation reached the driver or the heap after the warm-up.
    Allocation,
    /// More is live at a step's end than at any in the baseline.
    Growth,
    /// A step rose higher than any in the baseline.
    Spike,
    /// A site keeps gaining for as long as the run goes on.
    Leak,
    /// More was in use at once than the `peak` option allows.
    Peak,
}

/// One use of `allow` or `allow_up_to`.
#[derive(Debug)]
pub(crate) struct Exemption {
    pub reason: Arc<str>,
    /// The most that the live blocks of this reason may hold in one place.
    pub limit: Option<Size>,
}

/// The allocations made inside [`allow`](crate::allow) for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Allowed {
    /// The reason that was given.
    pub reason: String,
    /// How many there were.
    pub allocations: u64,
    /// Their total size.
    pub bytes: Size,
}

/// Something that a guard watches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Source {
    /// Every allocation call of the CUDA driver.
    #[non_exhaustive]
    Driver {
        /// The version of CUPTI, such as `13.0`.
        cupti: String,
    },
    /// The counters of the driver's pool.
    Counters,
    /// The allocators of this crate.
    Allocators,
    /// [`Heap`](crate::Heap).
    Heap,
    /// The heap's smaller blocks too, under `GPU_GUARD_KEEPERS=1`.
    Keepers,
    /// A [`gauge`](crate::gauge).
    #[non_exhaustive]
    Gauge {
        /// The name that it was given.
        name: String,
    },
    /// The [`Tracker`](crate::Tracker)s.
    #[non_exhaustive]
    Trackers {
        /// The names that they were given, in order and each once.
        names: Vec<String>,
    },
    /// The remainders, which are totals of the process's memory that no block shows.
    #[non_exhaustive]
    Remainders {
        /// Those that are judged.
        judged: Vec<Layer>,
        /// Those that cannot be read here.
        unseen: Vec<Layer>,
        /// The frameworks that the program was built with, whose memory they may hold.
        frameworks: Vec<String>,
    },
}

impl Source {
    /// Whether it sees all of a device's memory that lies outside the driver's pool.
    pub(crate) fn has_rest_of_device(&self) -> bool {
        matches!(self, Self::Remainders { judged, .. } if judged.contains(&Layer::Remainder))
    }
}

/// The threads that a guard judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reach {
    /// The step's own thread and the workers that it adopted.
    #[default]
    Current,
    /// Those, and every thread that was in no other guard's step.
    Unguarded,
    /// Every thread.
    All,
}

/// What a guard is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    SteadyState,
    /// A `#[warm_up]`, all of whose steps are recorded and none judged.
    WarmUp,
}

/// How a step came to its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub(crate) enum Ending {
    #[default]
    Ended,
    /// Its future was dropped, its guard ended first, or all of it was allowed.
    Cancelled,
    /// It turned out to be no step: a loop's last look at its iterator or condition.
    Discarded,
}
