//! A trace's frames and stacks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Damage;
use crate::Frame;
use crate::engine::StackId;
use crate::trace::format;

/// Far more than a stack of 128 calls has, with all that was inlined into them.
const MOST_FRAMES: usize = 4096;

#[derive(Default)]
pub(crate) struct Symbols {
    frames: FxHashMap<u32, Frame>,
    sources: FxHashMap<Frame, String>,
    stacks: FxHashMap<StackId, Arc<[Frame]>>,
}

impl Symbols {
    pub(super) fn add_frame(&mut self, record: format::Frame) {
        let format::Frame {
            id,
            function,
            file,
            line,
            column,
            library,
            source,
        } = record;
        let frame = Frame {
            function,
            file: file.map(Into::into),
            line,
            column,
            library,
        };
        self.sources
            .extend(source.map(|source| (frame.clone(), source)));
        self.frames.insert(id, frame);
    }

    pub(super) fn add_stack(&mut self, stack: &format::Stack) -> Result<(), Damage> {
        let frames = stack.frames.iter().take(MOST_FRAMES).map(|id| {
            let frame = self.frames.get(id).cloned();
            frame.ok_or_else(|| {
                format!("frame {id} is not defined; a line is missing or out of order")
            })
        });
        self.stacks
            .insert(StackId(stack.id), frames.collect::<Result<_, _>>()?);
        Ok(())
    }

    /// Empty for a stack that the process did not live to name.
    pub fn frames(&self, stack: StackId) -> Arc<[Frame]> {
        self.stacks.get(&stack).cloned().unwrap_or_default()
    }

    /// The line as it was when the program ran, whatever the file holds now.
    pub fn source(&self, frame: &Frame) -> Option<String> {
        self.sources.get(frame).cloned()
    }
}
