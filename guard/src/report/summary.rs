//! The report of a whole guard.

use super::Violation;
use crate::model::{Allowed, DeviceUsage, Reach, Rule, Size, Source, Usage, WarmUp};

/// What a guard saw from its start to its end. With the guard off it is empty.
///
/// It prints as text. With the `serde` feature it serialises and deserialises: a field that a later
/// version has added is ignored, and one that an earlier version lacked is zero or empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Report {
    /// The guard's name.
    pub name: String,
    /// The rule that applied.
    pub rule: Rule,
    /// The steps that ran to their end, the warm-up included.
    pub steps: u64,
    /// The steps to which at least one check applied.
    pub judged_steps: u64,
    /// The steps that ran to their end after the warm-up, which [`Usage::allocations`] are of.
    #[cfg_attr(feature = "serde", serde(default))]
    pub steady_steps: u64,
    /// What the warm-up allocated.
    pub warm_up: WarmUp,
    /// One violation for each check, place and site, in the order in which they first happened.
    pub violations: Vec<Violation>,
    /// What [`allow`](crate::allow) let through, by reason.
    pub allowed: Vec<Allowed>,
    /// The statistics of each device and kind of memory.
    pub usage: Vec<Usage>,
    /// How the whole process's memory divided on each CUDA device, at the latest reading.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Vec::is_empty")
    )]
    pub devices: Vec<DeviceUsage>,
    /// What limits the verdict. Each is also printed as a warning, an unused suppression only at exit
    /// and if no other guard used it.
    pub notices: Vec<Notice>,
    /// Ways to make the loop faster. These are never printed as warnings.
    pub advice: Vec<String>,
    /// What the guard could see.
    pub watched: Vec<Source>,
    /// Whose allocations it judged.
    pub threads: Reach,
}

/// The statistics of a guard that is running, as for a server's metrics. With the guard off they are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Stats {
    /// The guard's name.
    pub name: String,
    /// The steps that have run to their end.
    pub steps: u64,
    /// How often a check has failed.
    pub violations: u64,
    /// How many leaks `no_leak` has warned of in mid-run, each with a [`NoticeKind::Growing`].
    #[cfg_attr(feature = "serde", serde(default))]
    pub leak_warnings: u64,
    /// The bytes in use and the peak, for each device and kind of memory.
    pub usage: Vec<Usage>,
    /// What a verdict of `no_leak` would find to leak in a step, if it came now. Early in a run, that
    /// includes caches that are still filling. It is zero under the other rules.
    pub leak_per_step: Size,
}

/// Something that limits a guard's verdict, with its remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Notice {
    /// What it is about.
    pub kind: NoticeKind,
    /// What happened, and what to do.
    pub message: String,
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum NoticeKind {
    /// The guard ended before it judged a step. This fails a `#[guarded_test]`.
    NoSteadyStep,
    /// No source saw the memory that the guard judges. This fails a `#[guarded_test]`.
    NothingWatched,
    /// A thread that no guard judges made a large device allocation.
    UnjudgedThread,
    /// CUPTI is missing or taken, so the driver is seen through its pool's counters or not at all.
    NoCupti,
    /// An entry of the suppressions file excused nothing.
    UnusedSuppression,
    /// A site is gaining under `no_leak`, but ever more slowly or too seldom to be called a leak.
    PossibleLeak,
    /// The blocks of an [`allow_up_to`](crate::allow_up_to) passed its size, so further ones were judged.
    OverAllowance,
    /// A gauge, a flush or the guard itself panicked, so some memory went unseen.
    Panicked,
    /// A [`Tracker`](crate::Tracker) was dropped and made anew during the run, which hides a leak across that point.
    TrackerReplaced,
    /// A site looked like a leak in mid-run under `no_leak`. It is also a violation only if it was still
    /// gaining when the run ended.
    Growing,
    /// `gpu-guard run` has met a framework that keeps its tensors in a pool, which hides each one.
    PooledTensors,
}
