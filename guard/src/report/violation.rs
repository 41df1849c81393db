//! One broken check, with its evidence.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use crate::model::{
    Check, Frame, Keeper, Layer, Place, Reach, Size, Source, naming_frames, site_frames,
};

/// A check that a step failed. It prints like a compiler error.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Violation {
    /// The guard's name.
    pub guard: String,
    /// The check that failed.
    pub check: Check,
    /// The step in which it first failed, counted from 1 with the warm-up.
    pub step: u64,
    /// The step in which it last failed.
    pub last_step: u64,
    /// How often it failed: the number of allocations, of steps for growth, spikes and peaks, or of verdicts
    /// for a leak.
    pub count: u64,
    /// The device and kind of memory.
    pub place: Place,
    /// The bytes of the first time: the allocation's size, or the excess over the baseline. For a leak, it
    /// is what had leaked by the latest verdict, and for a peak all that was in use. Where the place counts
    /// objects, such as streams, it is their number.
    pub bytes: Size,
    /// How fast it leaks and since when, for [`Check::Leak`].
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub leak: Option<Leak>,
    /// What happened, in one line.
    pub message: String,
    /// The call stacks to blame, the likeliest first. Counters, gauges and remainders have none.
    pub sites: Vec<Site>,
    /// The lines that keep a leak or growth alive, the likeliest first. They are looked for in a
    /// `#[guarded_test]` and with `GPU_GUARD_KEEPERS=1`, and there are none where the evidence is weak.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Vec::is_empty")
    )]
    pub keepers: Vec<Keeper>,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub(crate) was_searched: bool,
    /// How the warm-up compares.
    pub warm_up: String,
    /// Further evidence.
    pub notes: Vec<String>,
    /// What to do about it.
    pub help: Vec<String>,
    /// What the guard could see.
    pub watched: Vec<Source>,
    /// Whose allocations it judged.
    pub threads: Reach,
}

impl Violation {
    /// The line to blame: the innermost frame of the user's own code in the first keeper, or else in
    /// the first site.
    pub fn location(&self) -> Option<&Frame> {
        match self.keepers.first() {
            Some(keeper) => keeper.location(),
            None => self.sites.first()?.location(),
        }
    }

    /// Whether it is about memory that something keeps.
    pub(crate) fn may_have_keepers(&self) -> bool {
        matches!(self.check, Check::Growth | Check::Leak) && self.place.layer != Layer::PoolReserve
    }

    /// Whether its first site replaces a block with ever larger ones. Nothing keeps those, and the line to
    /// edit is the one that allocates.
    pub(crate) fn is_of_one_growing_block(&self) -> bool {
        self.sites.first().is_some_and(|site| site.blocks == 0)
    }

    pub(crate) fn key(&self) -> ViolationKey {
        let site = self.sites.first().map(|site| site_frames(&site.frames));
        let parts = (
            &self.guard,
            self.check,
            self.place.memory,
            self.place.layer,
            site,
        );
        ViolationKey(BuildHasherDefault::<DefaultHasher>::new().hash_one(parts))
    }
}

/// The rate and age of a leak, over all its sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Leak {
    /// The mean gain in a step.
    pub bytes_per_step: Size,
    /// The step where it began, to within about 1/32 of the run.
    pub since_step: u64,
    /// How many more steps the card has room for. Only a live guard on a CUDA device knows.
    pub steps_until_full: Option<u64>,
    /// The mean gain in a second, where no loop was marked.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub bytes_per_second: Option<Size>,
    /// The times of its first and last step, in that case.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub(crate) times: Option<[Duration; 2]>,
}

/// What violations share if they are the same mistake: guard, check, site and kind of place. The
/// device is left out, since each rank has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ViolationKey(u64);

/// A call stack and its share in a violation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Site {
    /// What it allocated, or added to the growth, the spike or the leak.
    pub bytes: Size,
    /// The number of blocks that it added. Zero where a block was replaced by a larger one.
    pub blocks: u64,
    /// The first few threads that it ran on, other than the step's own.
    pub threads: Vec<String>,
    /// The first few labels that a [`Tracker`](crate::Tracker) gave its blocks.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Vec::is_empty")
    )]
    pub labels: Vec<String>,
    /// The stack, innermost frame first. After a violation's first 1,000 sites it is only [`Self::location`].
    pub frames: Vec<Frame>,
    /// The text of the line at [`Self::location`], if the file could be read.
    pub source: Option<String>,
}

impl Site {
    /// The innermost frame of the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        Frame::to_blame(&self.frames)
    }

    pub(crate) fn naming_frames(&self) -> Vec<&Frame> {
        naming_frames(&self.frames)
    }
}
