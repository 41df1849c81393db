//! A process's blocks in the form of `torch.cuda.memory._dump_snapshot`, for PyTorch's viewer.
//!
//! The viewer wants every block inside a segment, so each block is a segment of its own. It knows
//! only CUDA devices, so every other place is shown as a further one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pickle::{Pickle, Shared};
use crate::model::{Block, Place, Size, StackId, Symbols};

/// The latest allocations and frees that are kept. The viewer is slow with more.
pub(crate) const MOST_EVENTS: usize = 100_000;

/// The snapshot is of the last step's end: by the process's exit, nearly everything is freed.
#[derive(Default)]
pub(crate) struct Snapshot {
    settled: Blocks,
    /// What has happened since the last step's end. It counts only once another step ends.
    pending: Blocks,
    /// The settled blocks that have been freed since then.
    freed: Vec<u64>,
}

#[derive(Default)]
struct Blocks {
    /// Each one's allocation, by its number.
    live: BTreeMap<u64, Event>,
    history: VecDeque<Event>,
    /// Whether earlier events had to go.
    is_partial: bool,
}

#[derive(Clone, Copy)]
struct Event {
    block: Block,
    address: u64,
    is_free: bool,
    us: u64,
}

impl Blocks {
    fn note(&mut self, event: Event) {
        if self.history.len() == MOST_EVENTS {
            self.history.pop_front();
            self.is_partial = true;
        }
        self.history.push_back(event);
    }
}

impl Snapshot {
    pub fn allocate(&mut self, number: u64, address: u64, block: &Block, us: u64) {
        if !block.place.counts_objects() && block.size > Size::ZERO {
            let event = Event {
                block: *block,
                address,
                is_free: false,
                us,
            };
            self.pending.live.insert(number, event);
            self.pending.note(event);
        }
    }

    pub fn free(&mut self, number: u64, us: u64) {
        let settled = || {
            self.settled
                .live
                .get(&number)
                .inspect(|_| self.freed.push(number))
                .copied()
        };
        if let Some(mut event) = self.pending.live.remove(&number).or_else(settled) {
            (event.is_free, event.us) = (true, us);
            self.pending.note(event);
        }
    }

    pub fn step_ended(&mut self) {
        let (settled, pending) = (&mut self.settled, &mut self.pending);
        for number in self.freed.drain(..) {
            settled.live.remove(&number);
        }
        settled.live.extend(std::mem::take(&mut pending.live));
        settled.is_partial |= pending.is_partial;
        pending.history.drain(..).for_each(|it| settled.note(it));
    }

    pub fn is_partial(&self) -> bool {
        self.settled.is_partial
    }

    /// The viewer's number for each place. A CUDA device keeps its ordinal.
    pub fn devices(&self) -> BTreeMap<Place, u64> {
        let events = self.settled.live.values().chain(&self.settled.history);
        let places: BTreeSet<Place> = events.map(|event| event.block.place).collect();
        let ordinal = |&it: &Place| {
            it.device
                .filter(|&device| it == Place::device(device))
                .map(u64::from)
        };
        let mut spare = places
            .iter()
            .filter_map(ordinal)
            .max()
            .map_or(0, |last| last + 1)..;
        let number = |place| Some((place, ordinal(&place).or_else(|| spare.next())?));
        places.into_iter().filter_map(number).collect()
    }

    pub fn pickle(&self, symbols: &dyn Symbols, started_unix_ms: u64) -> Vec<u8> {
        let devices = self.devices();
        let count = devices.values().max().map_or(0, |&last| last as usize + 1);
        let mut traces = vec![Vec::new(); count];
        for event in &self.settled.history {
            let actions: &[&str] = match event.is_free {
                false => &["segment_alloc", "alloc"],
                true => &["free_requested", "free_completed", "segment_free"],
            };
            let trace = &mut traces[devices[&event.block.place] as usize];
            trace.extend(actions.iter().map(|&action| (action, event)));
        }
        let mut live: Vec<&Event> = self.settled.live.values().collect();
        live.sort_by_key(|it| (it.block.place, it.address));

        let started_us = started_unix_ms.saturating_mul(1000);
        let action = |out: &mut Pickle, (action, event): (&'static str, &Event)| {
            out.dict(|out| {
                out.word("action").word(action);
                out.word("addr").number(event.address);
                out.word("size").number(event.block.size.get());
                out.word("stream").number(0);
                out.word("time_us")
                    .number(started_us.saturating_add(event.us));
                frames(out, event.block.stack, symbols);
            });
        };
        Pickle::of(|out| {
            out.dict(|out| {
                out.text("segments");
                out.list(live, |out, it| {
                    segment(out, it, devices[&it.block.place], symbols)
                });
                out.text("device_traces");
                out.list(traces, |out, actions| out.list(actions, action));
            })
        })
    }
}

fn segment(
    out: &mut Pickle,
    &Event { block, address, .. }: &Event,
    device: u64,
    symbols: &dyn Symbols,
) {
    out.dict(|out| {
        out.word("device").number(device);
        out.word("address").number(address);
        out.word("stream").number(0);
        for key in [
            "total_size",
            "allocated_size",
            "active_size",
            "requested_size",
        ] {
            out.word(key).number(block.size.get());
        }
        out.word("segment_type").word("large");
        frames(out, block.stack, symbols);
        out.word("blocks").list([block], |out, block| {
            out.dict(|out| {
                out.word("address").number(address);
                out.word("size").number(block.size.get());
                out.word("requested_size").number(block.size.get());
                out.word("state").word("active_allocated");
                frames(out, block.stack, symbols);
            })
        });
    });
}

fn frames(out: &mut Pickle, stack: StackId, symbols: &dyn Symbols) {
    out.word("frames").shared(Shared::Stack(stack), |out| {
        out.list(&symbols.frames(stack), |out, frame| {
            let file = frame.file.as_ref().map(|file| file.to_string_lossy());
            let file = file.as_deref().or(frame.library.as_deref());
            out.dict(|out| {
                out.word("filename").text(file.unwrap_or("??"));
                out.word("name").text(&frame.function);
                out.word("line").number(frame.line.unwrap_or(0).into());
            })
        })
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_much_follows_the_last_step_it_changes_nothing() {
        let block = Block::new(Place::device(0), Size::kib(4), StackId::NONE);
        let (mut snapshot, count) = (Snapshot::default(), MOST_EVENTS + 20_000);
        (1..=count as u64).for_each(|number| snapshot.allocate(number, number, &block, 0));
        snapshot.step_ended();
        (1..=count as u64).for_each(|number| snapshot.free(number, 1));
        let Blocks { live, history, .. } = &snapshot.settled;
        assert_eq!((live.len(), history.len()), (count, MOST_EVENTS));
        assert!(snapshot.is_partial() && history.iter().all(|event| !event.is_free));

        snapshot.step_ended();
        let Blocks { live, history, .. } = &snapshot.settled;
        assert!(live.is_empty() && history.iter().all(|event| event.is_free));
    }
}
