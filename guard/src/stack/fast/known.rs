//! The stacks that a thread has walked, each known by a fingerprint of the slots that decided its walk.
//!
//! Stacks of one depth mostly differ only in their call sites, and so have their slots in the same
//! places. Hashing those takes no branch that depends on the values, where comparing them with each
//! known stack's would mispredict several times. Two stacks share a fingerprint about once in 2⁶⁴.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::model::StackId;

/// Beyond these, the stacks are forgotten and walked again. Layouts count for each stack pointer.
pub(super) const MOST_STACKS: usize = 1 << 14;
const MOST_LAYOUTS: usize = 32;

/// The hash is a polynomial, taken this many slots at a time so that no product waits for another.
const LANES: usize = 8;
const POWERS: [u64; LANES] = {
    let mut powers = [0xf135_7aea_2e62_a9c5_u64; LANES];
    let mut lane = 1;
    while lane < LANES {
        powers[lane] = powers[lane - 1].wrapping_mul(powers[0]);
        lane += 1;
    }
    powers
};

/// A slot's distance from the stack pointer.
pub(super) type Offset = u32;

#[derive(PartialEq, Eq, Hash)]
struct Fingerprint(u64);

/// Where a walk read the stack.
#[derive(PartialEq, Eq)]
struct Layout {
    /// The last one is repeated to fill the lanes.
    offsets: Box<[[Offset; LANES]]>,
    /// Whether it also depended on the frame pointer.
    uses_bp: bool,
    /// A hash of the rest, and of the stack pointer.
    seed: u64,
}

#[derive(Default)]
pub(super) struct KnownStacks {
    /// By stack pointer.
    layouts: FxHashMap<u64, SmallVec<[Layout; 1]>>,
    stacks: FxHashMap<Fingerprint, StackId>,
}

impl Layout {
    #[inline]
    fn fingerprint(&self, bp: u64, read: impl Fn(Offset) -> u64) -> Fingerprint {
        let bp = if self.uses_bp { bp } else { 0 };
        let start = self.seed.wrapping_add(bp).wrapping_mul(POWERS[0]);
        Fingerprint(self.offsets.iter().fold(start, |hash, offsets| {
            let terms = offsets.iter().zip(POWERS);
            let terms = terms.map(|(&offset, power)| read(offset).wrapping_mul(power));
            terms.fold(hash.wrapping_mul(POWERS[LANES - 1]), u64::wrapping_add)
        }))
    }
}

impl KnownStacks {
    /// The stack whose slots hold what they held when it was added. `read` is given only offsets
    /// that were added under `sp`.
    #[inline]
    pub fn recognise(&mut self, sp: u64, bp: u64, read: impl Fn(Offset) -> u64) -> Option<StackId> {
        let layouts = self.layouts.get_mut(&sp)?;
        let (index, stack) = layouts.iter().enumerate().find_map(|(index, layout)| {
            Some((index, *self.stacks.get(&layout.fingerprint(bp, &read))?))
        })?;
        // The layouts of a program's set-up sink to the end, where they cost its steps nothing.
        if index > 0 {
            layouts.swap(index - 1, index);
        }
        Some(stack)
    }

    /// `bp` is the frame pointer, if the walk depended on it.
    pub fn add(
        &mut self,
        (sp, bp): (u64, Option<u64>),
        offsets: Vec<Offset>,
        read: impl Fn(Offset) -> u64,
        stack: StackId,
    ) {
        if self.stacks.len() >= MOST_STACKS {
            *self = Self::default();
        }
        let uses_bp = bp.is_some();
        let lanes =
            |offsets: &[Offset]| std::array::from_fn(|lane| offsets[lane.min(offsets.len() - 1)]);
        let offsets: Box<[_]> = offsets.chunks(LANES).map(lanes).collect();
        let layout = Layout {
            seed: FxBuildHasher.hash_one((sp, uses_bp, &offsets)),
            offsets,
            uses_bp,
        };
        self.stacks
            .insert(layout.fingerprint(bp.unwrap_or(0), read), stack);
        let layouts = self.layouts.entry(sp).or_default();
        if !layouts.contains(&layout) {
            if layouts.len() >= MOST_LAYOUTS {
                layouts.clear();
            }
            layouts.push(layout);
        }
    }
}
