//! One broken check, with its evidence.

use std::path::PathBuf;

use crate::{Place, Reach, Size, Source};

/// A check that a step failed. It prints like a compiler error.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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
    /// How often it failed: the number of allocations, or of steps for growth and spikes.
    pub count: u64,
    /// The device and kind of memory.
    pub place: Place,
    /// The first time's figure: the allocation's size, or the excess over the baseline.
    pub bytes: Size,
    /// What happened, in one line.
    pub message: String,
    /// The call stacks to blame, the likeliest first. Counters and gauges have none.
    pub sites: Vec<Site>,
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
    /// The line to blame: the innermost frame of the user's own code in the first site.
    pub fn location(&self) -> Option<&Frame> {
        self.sites.first()?.location()
    }
}

/// The three checks. `strict` is allocation and growth; `no_growth` is growth and spike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Check {
    /// A large allocation reached the driver or the heap after the warm-up.
    Allocation,
    /// More is live at a step's end than at any in the baseline.
    Growth,
    /// A step rose higher than any in the baseline.
    Spike,
}

/// A call stack and its share in a violation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Site {
    /// What it allocated, or added to the growth or the spike.
    pub bytes: Size,
    /// The number of blocks that it added. Zero where a block was replaced by a larger one.
    pub blocks: u64,
    /// The first few threads that it ran on, other than the step's own.
    pub threads: Vec<String>,
    /// The stack, innermost frame first.
    pub frames: Vec<Frame>,
    /// The text of the line at [`Self::location`], if the file could be read.
    pub source: Option<String>,
}

impl Site {
    /// The innermost frame of the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        Frame::to_blame(&self.frames)
    }
}

/// One call in a stack. What the program's debug information lacks is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Frame {
    /// The function's name, or its binary and offset where there are no symbols.
    pub function: String,
    /// The source file.
    pub file: Option<PathBuf>,
    /// The line, from 1.
    pub line: Option<u32>,
    /// The column, from 1.
    pub column: Option<u32>,
    /// The crate or shared library that it belongs to; `None` for the user's own code.
    pub library: Option<String>,
}

impl Frame {
    /// The innermost frame of the user's own code.
    pub(crate) fn to_blame(frames: &[Self]) -> Option<&Self> {
        frames.iter().find(|frame| frame.is_users())
    }

    pub(crate) fn is_users(&self) -> bool {
        self.library.is_none()
    }
}
