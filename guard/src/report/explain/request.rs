//! The line inside a library at which a block is asked for.

use crate::model::Frame;
use crate::model::frameworks::{self, Fact};

/// Where a library of the user's, such as a crate of models, asks for a block.
pub(super) struct Request<'a> {
    pub at: &'a Frame,
    /// The operation that it calls there, unless it allocates for itself.
    pub operation: Option<&'a Frame>,
}

impl<'a> Request<'a> {
    /// `None` where the user's own line is the one that asks, as one that calls a framework's `cat` is.
    pub fn of(frames: impl Iterator<Item = &'a Frame> + Clone) -> Option<Self> {
        let is_telling = |frame: &&Frame| {
            let library = frame.library.as_deref().unwrap_or_default();
            let mut forwarding = frameworks::with(Fact::Forwards).chain(["gpu-guard"]);
            frame.line.is_some()
                && !forwarding.any(|it| library.starts_with(it))
                && !frameworks::is_collection_crate(library)
        };
        let users = frames.clone().position(Frame::is_users)?;
        let inside = Vec::from_iter(frames.take(users).filter(is_telling));
        let called = inside.last()?.library.as_deref()?;
        let at = (inside.iter()).position(|it| it.library.as_deref() == Some(called))?;
        let is_framework = frameworks::facts_of(called).any(|it| it == Fact::HasHandles);
        (at > 0 || !is_framework).then(|| Self {
            at: inside[at],
            operation: inside[..at].last().copied(),
        })
    }

    pub fn library(&self) -> &'a str {
        self.at.library.as_deref().unwrap_or_default()
    }
}
