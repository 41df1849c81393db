//! The frames of a call stack, and which of them make a site.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::StackId;
use super::frameworks::{self, Fact};

/// One call in a stack. What the program's debug information lacks is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// The library of a frame of which nothing is known.
    pub(crate) const UNKNOWN_CODE: &str = "code without symbols";

    /// The innermost frame of the user's own code.
    pub(crate) fn to_blame<'a>(frames: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        frames.into_iter().find(|frame| frame.is_users())
    }

    /// The function's name without its path.
    pub(crate) fn bare_name(&self) -> &str {
        self.function.rsplit("::").next().unwrap_or_default()
    }

    fn facts(&self) -> impl Iterator<Item = Fact> {
        self.library.iter().flat_map(|it| frameworks::facts_of(it))
    }

    /// The name of its framework, if that keeps its tensors in a pool.
    pub(crate) fn pooling_framework(&self) -> Option<&'static str> {
        frameworks::pooling(self.library.as_deref()?)
    }

    pub(crate) fn is_users(&self) -> bool {
        self.library.is_none()
    }
}

/// A stack's frames, innermost first. Stacks share the frames that they have in common, since a
/// copy of each would take tens of kilobytes a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frames(Arc<[Arc<Frame>]>);

impl Frames {
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_vec(&self) -> Vec<Frame> {
        self.iter().cloned().collect()
    }
}

impl<'a> IntoIterator for &'a Frames {
    type Item = &'a Frame;
    type IntoIter = std::iter::Map<std::slice::Iter<'a, Arc<Frame>>, fn(&Arc<Frame>) -> &Frame>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|frame| frame)
    }
}

impl<F: Into<Arc<Frame>>> FromIterator<F> for Frames {
    fn from_iter<I: IntoIterator<Item = F>>(frames: I) -> Self {
        Self(frames.into_iter().map(Into::into).collect())
    }
}

/// What is known of the frameworks that these frames go through, each fact with its family.
pub(crate) fn framework_facts<'a>(
    frames: impl IntoIterator<Item = &'a Frame> + Clone,
) -> impl Iterator<Item = (&'static str, Fact)> {
    frameworks::facts().filter(move |&(family, _)| {
        let mut crates = frames.clone().into_iter().flat_map(|it| &it.library);
        crates.any(|name| name.split('-').next() == Some(family))
    })
}

/// The frames that tell sites apart: the user's, or all of them where the user has none. A pool grows for whichever
/// caller finds it full, so its callers are left out.
pub(crate) fn site_frames<'a>(
    frames: impl IntoIterator<Item = &'a Frame> + Copy,
) -> Vec<&'a Frame> {
    let has_users = frames.into_iter().any(Frame::is_users);
    let telling = |frame: &&Frame| frame.is_users() || !has_users;
    let mut frames = Vec::from_iter(frames.into_iter().filter(telling));
    if !has_users
        && let Some(pool) = frames
            .iter()
            .position(|it| it.pooling_framework().is_some())
    {
        frames.truncate(pool + 1);
    }
    frames
}

/// The frames that a list names a site by: the user's. Where the user has none, they are those of the
/// libraries that asked for the memory, without the layers that every allocation passes through.
pub(crate) fn naming_frames<'a>(
    frames: impl IntoIterator<Item = &'a Frame> + Copy,
) -> Vec<&'a Frame> {
    let names_the_site = |frame: &&Frame| match frame.library.as_deref() {
        None => true,
        Some(library) => {
            frame.file.is_some() && frameworks::with(Fact::Forwards).all(|it| it != library)
        }
    };
    let mut frames = site_frames(frames);
    if frames.iter().any(names_the_site) {
        frames.retain(names_the_site);
    } else if let Some(first) =
        (frames.iter()).position(|it| it.facts().all(|it| it != Fact::Forwards))
    {
        frames.drain(..first);
    }
    frames
}

/// What makes two stacks one site. Two calls on one line are told apart by their columns, and frames
/// that have no line by their functions. An optimiser may drop or add a frame, such as a closure's,
/// at the same position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SiteKey(u64);

impl SiteKey {
    pub fn of<'a>(frames: impl IntoIterator<Item = &'a Frame> + Copy) -> Self {
        Self::of_lines(site_frames(frames))
    }

    /// The same with the libraries' lines, so that only the optimiser's copies of one stack share it.
    pub fn of_whole(frames: &Frames) -> Self {
        Self::of_lines(Vec::from_iter(frames))
    }

    fn of_lines(frames: Vec<&Frame>) -> Self {
        let lines = frames.into_iter().map(|frame| match &frame.file {
            Some(file) => (file.as_os_str(), frame.line, frame.column),
            None => (frame.function.as_ref(), None, None),
        });
        let mut lines: Vec<_> = lines.collect();
        lines.dedup();
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(lines))
    }
}

/// Names stacks: from the program's debug information, or from a trace.
pub(crate) trait Symbols {
    /// A stack's frames, innermost first.
    fn frames(&self, stack: StackId) -> Frames;

    /// The same for a caller that passes over very many stacks, whose frames are not to be kept.
    fn frames_once(&self, stack: StackId) -> Frames {
        self.frames(stack)
    }

    /// The text of a frame's line.
    fn source_line(&self, _frame: &Frame) -> Option<String> {
        None
    }
}
