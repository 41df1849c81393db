//! Continues a warm-up record into the steady state.
//!
//! A block that one step makes and the next frees lands somewhere else each time, so later steps can
//! need more room than the recorded ones did. The record does not mark its steps, so the last one is
//! taken to be the longest ending that has happened before. A wrong guess can only add room.

use std::collections::{HashMap, HashSet};

use crate::model::{Demand, Layer, Place, Size};

/// How often the last step is repeated, and a bound on the events that this makes.
const REPEATS: usize = 256;
const MOST_EVENTS: usize = 1 << 20;

/// A recorded block, and the repeat that takes it: 0 in the record itself.
pub(super) type BlockId = (u64, usize);

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub block: BlockId,
    /// What is taken, or `None` where the block is given back.
    pub size: Option<Size>,
}

fn takes(events: &[Event]) -> impl DoubleEndedIterator<Item = (BlockId, Size)> {
    events.iter().filter_map(|it| Some((it.block, it.size?)))
}

fn gives(events: &[Event]) -> HashSet<BlockId> {
    let gives = events.iter().filter(|it| it.size.is_none());
    gives.map(|it| it.block).collect()
}

/// What the record asks of a pool at `lent`, and then what later steps will ask. Also the
/// bytes that each step hands on to the next.
pub(super) fn forecast(demands: &[Demand], lent: Place) -> (impl Iterator<Item = Event>, Size) {
    let mut record = events_at(demands, lent);
    if record.is_empty() {
        record = events_at(demands, lent.at(Layer::Held));
    }
    let start = start_of_last_step(&record);
    let heirs = heirs(&record, start);
    let carried: Vec<_> = takes(&record)
        .filter(|it| heirs.contains_key(&it.0))
        .collect();
    // A result that the caller holds over is freed after the record ends.
    let given = gives(&record);
    let late = carried.iter().filter(|(block, _)| !given.contains(block));
    record.extend(late.map(|&(block, _)| Event { block, size: None }));
    let carried = carried.iter().map(|&(_, size)| size).sum();

    let step = record[start..].to_vec();
    let repeats = REPEATS.min(MOST_EVENTS / step.len().max(1));
    let later = (0..repeats * step.len()).map(move |index| {
        let repeat = 1 + index / step.len();
        let Event { block, size } = step[index % step.len()];
        let block = match heirs.get(&block).filter(|_| size.is_none()) {
            Some(heir) => (heir.0, repeat - 1),
            None => (block.0, repeat),
        };
        Event { block, size }
    });
    (record.into_iter().chain(later), carried)
}

fn events_at(demands: &[Demand], wanted: Place) -> Vec<Event> {
    let mut taken = HashSet::new();
    let event = |demand: &Demand| match *demand {
        Demand::Take { block, place, size } if place == wanted && size != Size::ZERO => {
            taken.insert(block);
            Some(((block, 0), Some(size)))
        }
        Demand::Give { block } if taken.contains(&block) => Some(((block, 0), None)),
        _ => None,
    };
    let events = demands.iter().filter_map(event);
    events.map(|(block, size)| Event { block, size }).collect()
}

/// Where the longest ending starts whose sizes were all taken before it, in the same order.
fn start_of_last_step(record: &[Event]) -> usize {
    let starts: Vec<usize> = (0..record.len()).collect();
    starts.partition_point(|&start| {
        let (earlier, ending) = record.split_at(start);
        let mut earlier = takes(earlier);
        !takes(ending).all(|(_, size)| earlier.any(|(_, other)| other == size))
    })
}

/// For each block that the last step replaced, the block of the same size that outlives that step.
fn heirs(record: &[Event], start: usize) -> HashMap<BlockId, BlockId> {
    let (earlier, step) = record.split_at(start);
    let (given_earlier, given_in_step) = (gives(earlier), gives(step));
    let mut inherited: Vec<_> = takes(earlier).collect();
    inherited.retain(|(block, _)| !given_earlier.contains(block));
    // The likeliest come last: those that the step freed, then the newest.
    inherited.sort_by_key(|(block, _)| given_in_step.contains(block));
    let mut by_size: HashMap<Size, Vec<BlockId>> = HashMap::new();
    for (block, size) in inherited {
        by_size.entry(size).or_default().push(block);
    }
    takes(step)
        .rev()
        .filter(|(block, _)| !given_in_step.contains(block))
        .filter_map(|(heir, size)| Some((by_size.get_mut(&size)?.pop()?, heir)))
        .collect()
}
