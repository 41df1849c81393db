//! The stacks that were seen at one stack pointer.
//!
//! They share their innermost frames, so they are kept in order and each notes how many slots it has
//! in common with the one before. A search then reads each slot of the live stack about once.

use crate::engine::StackId;

/// Beyond this many, the stacks are forgotten and unwound again.
const MOST_STACKS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub address: u64,
    pub value: u64,
}

struct Known {
    slots: Box<[Slot]>,
    shared: usize,
    /// The frame pointer, if the walk depended on it.
    bp: Option<u64>,
    stack: StackId,
}

#[derive(Default)]
pub(super) struct Memory(Vec<Known>);

impl Memory {
    /// The stack all of whose slots hold their values.
    #[inline]
    pub fn recognise(&self, bp: u64, holds: impl Fn(&Slot) -> bool) -> Option<StackId> {
        // How many slots of the stack before held.
        let mut held = 0;
        self.0.iter().find_map(|known| {
            if known.shared > held {
                return None;
            }
            held = known.shared
                + known.slots[known.shared..]
                    .iter()
                    .take_while(|slot| holds(slot))
                    .count();
            (held == known.slots.len() && known.bp.is_none_or(|it| it == bp)).then_some(known.stack)
        })
    }

    pub fn add(&mut self, slots: Vec<Slot>, bp: Option<u64>, stack: StackId) {
        if self.0.len() >= MOST_STACKS {
            self.0.clear();
        }
        let index = self.0.partition_point(|known| *known.slots < *slots);
        self.0.insert(
            index,
            Known {
                slots: slots.into(),
                shared: 0,
                bp,
                stack,
            },
        );
        for next in index.max(1)..self.0.len().min(index + 2) {
            let pairs = self.0[next - 1].slots.iter().zip(&self.0[next].slots);
            self.0[next].shared = pairs.take_while(|(before, own)| before == own).count();
        }
    }
}
