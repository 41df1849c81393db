//! A trace's frames and stacks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::reader::Inconsistency;
use crate::model::{Frame, Frames, Held, Keeper, MOST_KEEPERS, Search, Size, StackId, Symbols};
use crate::trace::format::{self, clip};
use crate::trace::words::Word;

/// Far more than a stack of 128 calls has, with all that was inlined into them.
const MOST_FRAMES: usize = 4096;

/// Reports copy a stack's names, so a few long ones that repeat could fill the memory.
const MOST_TEXT: Size = Size::mib(4);

#[derive(Default)]
pub(crate) struct RecordedSymbols {
    frames: FxHashMap<u32, Arc<Frame>>,
    sources: FxHashMap<Arc<Frame>, String>,
    /// The numbers of each stack's frames, which take half the room of pointers.
    stacks: FxHashMap<StackId, Box<[u32]>>,
}

impl RecordedSymbols {
    pub(super) fn add_frame(&mut self, record: format::Frame) {
        let frame = Arc::new(Frame {
            function: clip(&record.function),
            file: record.file.map(|it| clip(&it).into()),
            line: record.line,
            column: record.column,
            library: record.library.as_deref().map(clip),
        });
        self.sources
            .extend(record.source.map(|source| (frame.clone(), clip(&source))));
        self.frames.insert(record.id, frame);
    }

    pub(super) fn add_stack(&mut self, stack: &format::Stack) -> Result<(), Inconsistency> {
        let ids = &stack.frames[..stack.frames.len().min(MOST_FRAMES)];
        let text = |frame: &Frame| {
            let file = frame.file.as_ref().map_or(0, |it| it.as_os_str().len());
            (frame.function.len() + file + frame.library.as_ref().map_or(0, String::len)) as u64
        };
        if self.look_up(ids)?.iter().map(text).sum::<u64>() > MOST_TEXT.get() {
            return Err(format!(
                "the names in this stack take more than {MOST_TEXT}, which no program's do"
            ));
        }
        self.stacks.insert(stack.id, ids.into());
        Ok(())
    }

    pub(super) fn look_up(&self, ids: &[u32]) -> Result<Frames, Inconsistency> {
        let frames = ids.iter().take(MOST_FRAMES).map(|id| {
            let frame = self.frames.get(id).cloned();
            frame.ok_or_else(|| {
                format!("frame {id} is not defined; a line is missing or out of order")
            })
        });
        frames.collect()
    }

    /// What a recorded search found. A keeper of a kind that is not known is left out.
    pub(super) fn search(&self, searched: &format::Searched) -> Result<Search, Inconsistency> {
        let mut keepers = Vec::new();
        for found in searched.found.iter().take(MOST_KEEPERS) {
            let Word::Known(kind) = found.kind else {
                continue;
            };
            let frames = self.look_up(&found.frames)?.to_vec();
            let mut largest = None;
            if let Some((frame, bytes)) = found.largest {
                let (frame, bytes) = (self.look_up(&[frame])?.to_vec().remove(0), bytes.into());
                largest = Some(Held { frame, bytes });
            }
            keepers.push(Keeper {
                kind,
                steps: found.steps,
                bytes: found.bytes.into(),
                shared: found.shared.into(),
                lines: found.lines,
                largest,
                source: Frame::to_blame(&frames).and_then(|it| self.source_line(it)),
                frames,
            });
        }
        Ok((searched.refused.clone()).map_or(Search::Found(keepers), Search::Refused))
    }
}

impl Symbols for RecordedSymbols {
    /// Empty for a stack that the process did not live to name.
    fn frames(&self, stack: StackId) -> Frames {
        let ids = self.stacks.get(&stack).map_or(&[][..], |ids| ids);
        self.look_up(ids).unwrap_or_default()
    }

    /// The line as it was when the program ran, whatever the file holds now.
    fn source_line(&self, frame: &Frame) -> Option<String> {
        self.sources.get(frame).cloned()
    }
}
