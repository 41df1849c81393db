//! A process's blocks in the form of `torch.cuda.memory._dump_snapshot`, for PyTorch's viewer.
//!
//! The viewer wants every block inside a segment, so each block is a segment of its own. It knows
//! only CUDA devices, so every other place is shown as a further one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::pickle::{Memo, Pickle};
use super::symbols::RecordedSymbols;
use crate::model::{Block, Place, Size, StackId, Symbols};

/// The latest allocations and frees that are kept. The viewer is slow with more.
pub(crate) const MOST_EVENTS: usize = 100_000;

/// The snapshot is of the last step's end: by the process's exit, nearly everything is freed.
#[derive(Default)]
pub(crate) struct Snapshot {
    live: BTreeMap<u64, Placed>,
    history: VecDeque<Event>,
    pending: Pending,
    /// Whether earlier events had to go.
    pub is_partial: bool,
}

/// A block and its address.
type Placed = (Block, u64);

/// What has happened since the last step's end. It counts only once another step ends.
#[derive(Default)]
struct Pending {
    /// The new blocks that are still live.
    allocated: BTreeMap<u64, Placed>,
    /// The older blocks that no longer are.
    freed: Vec<u64>,
    history: VecDeque<Event>,
    is_partial: bool,
}

struct Event {
    placed: Placed,
    is_free: bool,
    us: u64,
}

/// Adds to a history, and says whether its oldest event had to go.
fn remember(history: &mut VecDeque<Event>, event: Event) -> bool {
    let is_full = history.len() == MOST_EVENTS;
    if is_full {
        history.pop_front();
    }
    history.push_back(event);
    is_full
}

impl Snapshot {
    pub fn allocate(&mut self, number: u64, address: u64, block: &Block, us: u64) {
        if !block.place.counts_graphs() && block.size > Size::ZERO {
            self.pending.allocated.insert(number, (*block, address));
            self.note((*block, address), false, us);
        }
    }

    pub fn free(&mut self, block: u64, us: u64) {
        if let Some(placed) = self.pending.allocated.remove(&block) {
            self.note(placed, true, us);
        } else if let Some(&placed) = self.live.get(&block) {
            self.pending.freed.push(block);
            self.note(placed, true, us);
        }
    }

    fn note(&mut self, placed: Placed, is_free: bool, us: u64) {
        let pending = &mut self.pending;
        pending.is_partial |= remember(
            &mut pending.history,
            Event {
                placed,
                is_free,
                us,
            },
        );
    }

    pub fn step_ended(&mut self) {
        let pending = &mut self.pending;
        for block in pending.freed.drain(..) {
            self.live.remove(&block);
        }
        self.live.extend(std::mem::take(&mut pending.allocated));
        self.is_partial |= pending.is_partial;
        for event in pending.history.drain(..) {
            self.is_partial |= remember(&mut self.history, event);
        }
    }

    /// The viewer's number for each place. A CUDA device keeps its ordinal.
    pub fn devices(&self) -> BTreeMap<Place, u64> {
        let blocks = self
            .live
            .values()
            .chain(self.history.iter().map(|event| &event.placed));
        let places: BTreeSet<Place> = blocks.map(|placed| placed.0.place).collect();
        let ordinal = |place: Place| {
            place
                .device
                .filter(|&ordinal| place == Place::device(ordinal))
                .map(u64::from)
        };
        let mut spare = places
            .iter()
            .filter_map(|&place| ordinal(place))
            .max()
            .map_or(0, |last| last + 1)..;
        places
            .into_iter()
            .filter_map(|place| Some((place, ordinal(place).or_else(|| spare.next())?)))
            .collect()
    }

    pub fn write(
        &self,
        out: impl Write,
        symbols: &RecordedSymbols,
        started_unix_ms: u64,
    ) -> io::Result<()> {
        let devices = self.devices();
        let mut traces =
            vec![Vec::new(); devices.values().max().map_or(0, |&last| last as usize + 1)];
        for event in &self.history {
            traces[devices[&event.placed.0.place] as usize].push(event);
        }
        let mut live: Vec<&Placed> = self.live.values().collect();
        live.sort_by_key(|placed| (placed.0.place, placed.1));

        let mut memos = Memos {
            symbols,
            texts: FxHashMap::default(),
            stacks: FxHashMap::default(),
        };
        let mut pickle = Pickle::begin(out)?;
        pickle.dict(|out| {
            out.text("segments")?;
            out.list(live, |out, placed| {
                memos.segment(out, placed, devices[&placed.0.place])
            })?;
            out.text("device_traces")?;
            out.list(traces, |out, events| {
                let actions = events.into_iter().flat_map(|event| {
                    let actions: &[&str] = match event.is_free {
                        false => &["segment_alloc", "alloc"],
                        true => &["free_requested", "free_completed", "segment_free"],
                    };
                    actions.iter().map(move |&action| (action, event))
                });
                out.list(actions, |out, (action, event)| {
                    memos.event(
                        out,
                        action,
                        &event.placed,
                        started_unix_ms
                            .saturating_mul(1000)
                            .saturating_add(event.us),
                    )
                })
            })
        })?;
        pickle.end()
    }
}

/// Writes each key and each stack once, and refers to it after that.
struct Memos<'a> {
    symbols: &'a RecordedSymbols,
    texts: FxHashMap<&'static str, Memo>,
    stacks: FxHashMap<StackId, Memo>,
}

impl Memos<'_> {
    fn word(&mut self, out: &mut Pickle<impl Write>, word: &'static str) -> io::Result<()> {
        if let Some(&memo) = self.texts.get(word) {
            return out.recall(memo);
        }
        out.text(word)?;
        self.texts.insert(word, out.remember()?);
        Ok(())
    }

    fn numbers(
        &mut self,
        out: &mut Pickle<impl Write>,
        entries: &[(&'static str, u64)],
    ) -> io::Result<()> {
        entries
            .iter()
            .try_for_each(|&(key, number)| self.word(out, key).and_then(|()| out.number(number)))
    }

    fn frames(&mut self, out: &mut Pickle<impl Write>, stack: StackId) -> io::Result<()> {
        self.word(out, "frames")?;
        if let Some(&memo) = self.stacks.get(&stack) {
            return out.recall(memo);
        }
        out.list(self.symbols.frames(stack).iter(), |out, frame| {
            out.dict(|out| {
                self.word(out, "filename")?;
                let file = frame.file.as_ref().map(|file| file.to_string_lossy());
                out.text(file.as_deref().or(frame.library.as_deref()).unwrap_or("??"))?;
                self.word(out, "name")?;
                out.text(&frame.function)?;
                self.numbers(out, &[("line", frame.line.unwrap_or(0).into())])
            })
        })?;
        self.stacks.insert(stack, out.remember()?);
        Ok(())
    }

    fn segment(
        &mut self,
        out: &mut Pickle<impl Write>,
        placed: &Placed,
        device: u64,
    ) -> io::Result<()> {
        let (address, size) = (placed.1, placed.0.size.get());
        out.dict(|out| {
            self.numbers(
                out,
                &[("device", device), ("address", address), ("stream", 0)],
            )?;
            self.numbers(
                out,
                &[
                    "total_size",
                    "allocated_size",
                    "active_size",
                    "requested_size",
                ]
                .map(|key| (key, size)),
            )?;
            self.word(out, "segment_type")?;
            self.word(out, "large")?;
            self.frames(out, placed.0.stack)?;
            self.word(out, "blocks")?;
            out.list([placed], |out, placed| {
                out.dict(|out| {
                    self.numbers(
                        out,
                        &[
                            ("address", address),
                            ("size", size),
                            ("requested_size", size),
                        ],
                    )?;
                    self.word(out, "state")?;
                    self.word(out, "active_allocated")?;
                    self.frames(out, placed.0.stack)
                })
            })
        })
    }

    fn event(
        &mut self,
        out: &mut Pickle<impl Write>,
        action: &'static str,
        placed: &Placed,
        us: u64,
    ) -> io::Result<()> {
        out.dict(|out| {
            self.word(out, "action")?;
            self.word(out, action)?;
            self.numbers(
                out,
                &[
                    ("addr", placed.1),
                    ("size", placed.0.size.get()),
                    ("stream", 0),
                    ("time_us", us),
                ],
            )?;
            self.frames(out, placed.0.stack)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_much_follows_the_last_step_it_changes_nothing() {
        let block = Block::new(Place::device(0), Size::kib(4), StackId::NONE);
        let (mut snapshot, count) = (Snapshot::default(), MOST_EVENTS + 20_000);
        let blocks = 1..=count as u64;
        blocks
            .clone()
            .for_each(|number| snapshot.allocate(number, number, &block, 0));
        snapshot.step_ended();
        blocks.for_each(|number| snapshot.free(number, 1));
        assert_eq!(
            (snapshot.live.len(), snapshot.history.len()),
            (count, MOST_EVENTS)
        );
        assert!(snapshot.is_partial && snapshot.history.iter().all(|event| !event.is_free));

        snapshot.step_ended();
        assert!(snapshot.live.is_empty() && snapshot.history.iter().all(|event| event.is_free));
    }
}
