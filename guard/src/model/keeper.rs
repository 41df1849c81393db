//! What keeps leaked blocks alive.

use super::frameworks::is_collection_crate;
use super::{Frame, Size};

/// A search names no more, since each that it considers costs a few passes over the live blocks.
pub(crate) const MOST_KEEPERS: usize = 8;

/// A line of code whose blocks keep those of a leak alive. A `#[guarded_test]` looks for them, and so does
/// any run with `GPU_GUARD_KEEPERS=1`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Keeper {
    /// How it keeps them.
    pub kind: KeeperKind,
    /// The number of steps from which it keeps something.
    pub steps: u64,
    /// What the steps made that can be reached only through it. It is zero where the verdict rests
    /// on a total, since the sizes of those blocks are not known.
    pub bytes: Size,
    /// What it holds besides, to which something else leads too.
    pub shared: Size,
    /// The number of lines that allocated what it holds.
    pub lines: u64,
    /// The line that allocated the most of it.
    pub largest: Option<Held>,
    /// The stack that made its own blocks, innermost frame first. For a chain it leaves out the helpers
    /// that the carrying line calls.
    pub frames: Vec<Frame>,
    /// The text of the line at [`Self::location`], if the file could be read.
    pub source: Option<String>,
}

/// How a [`Keeper`] keeps its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum KeeperKind {
    /// The line adds to a collection or a channel, or made one that was large enough from the start.
    Collection,
    /// The line makes blocks that point at each other, and at which nothing else points.
    Cycle,
    /// The line makes blocks at which nothing points, as after `mem::forget`.
    Forgotten,
    /// The line makes a value that points at the one which it made in an earlier step.
    Chain,
}

/// What a [`Keeper`] holds of one line's blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Held {
    /// The line that allocated them.
    pub frame: Frame,
    /// Their total size, which is zero where the verdict rests on a total.
    pub bytes: Size,
}

/// What came of looking for the keepers of one leak.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Search {
    /// The likeliest comes first. There are none if the evidence is weak.
    Found(Vec<Keeper>),
    /// The process's memory could not be read, for this reason.
    Refused(String),
}

impl Keeper {
    /// The innermost frame of the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        Frame::to_blame(&self.frames)
    }

    /// The line that adds to the collection, if that is inside a library.
    pub(crate) fn library_location(&self) -> Option<&Frame> {
        let frame = allocating_frame(&self.frames).filter(|frame| !frame.is_users());
        frame.filter(|_| self.kind == KeeperKind::Collection)
    }
}

/// The innermost frame outside std and its like: the code that asked for a block.
pub(crate) fn allocating_frame<'a>(
    frames: impl IntoIterator<Item = &'a Frame>,
) -> Option<&'a Frame> {
    frames.into_iter().find(|frame| {
        let library = frame.library.as_deref();
        library.is_none_or(|name| !is_collection_crate(name))
    })
}
