//! Places blocks in regions. It is arithmetic on addresses, and touches no memory.
//!
//! A region is a chain of blocks and holes, then an unused tail:
//!
//! ```text
//! base                                   top            base + size
//!  | block | hole | block | block | block |     tail     |
//! ```
//!
//! A request takes the best-fitting hole, and otherwise the oldest tail that fits. A freed block
//! merges with its neighbours at once, so no two holes touch and no hole touches the tail. Since
//! tails come last, the newest region's size has no effect on placement until it is full: a dry run
//! with a boundless region gives the size that a sequence needs.

use slab::Slab;

use super::classes::{Classes, class_of};
use crate::sources::allocators;

/// How many holes of a class are compared. It bounds the cost of a hit.
const CANDIDATES: usize = 8;

/// A block that was taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taken {
    pub id: u32,
    pub address: u64,
}

/// A block or a hole.
#[derive(Clone, Debug)]
struct Span {
    address: u64,
    size: u64,
    /// Its region's serial number. Ties break on this, not on where the driver put the region.
    region: u32,
    is_hole: bool,
    /// Its neighbours in the region.
    before: Option<u32>,
    after: Option<u32>,
    /// For a hole, its neighbours in its size class.
    previous: Option<u32>,
    next: Option<u32>,
}

#[derive(Clone, Debug)]
struct Region {
    serial: u32,
    base: u64,
    top: u64,
    end: u64,
    /// The block that ends at `top`.
    last: Option<u32>,
}

/// All sizes are non-zero multiples of the alignment.
#[derive(Clone, Debug)]
pub(super) struct Arena {
    spans: Slab<Span>,
    classes: Classes,
    /// Oldest first.
    regions: Vec<Region>,
    serial: u32,
}

impl Arena {
    pub fn new() -> Self {
        Self {
            spans: Slab::new(),
            classes: Classes::new(),
            regions: Vec::new(),
            serial: 0,
        }
    }

    pub fn add_region(&mut self, base: u64, size: u64) {
        self.serial = self.serial.wrapping_add(1);
        self.regions.push(Region {
            serial: self.serial,
            base,
            top: base,
            end: base + size,
            last: None,
        });
    }

    /// Removes the region at `base` if it holds no block, and says whether it did.
    pub fn remove_if_idle(&mut self, base: u64) -> bool {
        let count = self.regions.len();
        self.regions.retain(|r| r.base != base || r.last.is_some());
        self.regions.len() < count
    }

    /// How far the blocks reach into the newest region.
    pub fn extent_of_newest(&self) -> u64 {
        self.regions.last().map_or(0, |r| r.top - r.base)
    }

    /// The size of each hole and tail.
    pub fn free_ranges(&self) -> impl Iterator<Item = u64> {
        let holes = self.spans.iter().filter(|(_, span)| span.is_hole);
        let tails = self.regions.iter().map(|r| r.end - r.top);
        holes.map(|(_, hole)| hole.size).chain(tails)
    }

    pub fn largest_free(&self) -> u64 {
        let holes = self.classes.highest().into_iter();
        let holes = holes.flat_map(|class| self.holes(class).map(|(_, hole)| hole.size));
        let tails = self.regions.iter().map(|r| r.end - r.top);
        holes.chain(tails).max().unwrap_or(0)
    }

    /// Fails only if no free range is large enough.
    #[inline(always)]
    pub fn take(&mut self, size: u64) -> Option<Taken> {
        let class = class_of(size);
        let hole = self
            .best_hole(class, size, CANDIDATES)
            .or_else(|| self.best_hole(self.classes.above(class)?, size, CANDIDATES));
        if let Some(hole) = hole {
            return Some(self.take_from_hole(hole, size));
        }
        self.take_from_tail(size)
            .or_else(|| self.take_from_any_hole(size))
    }

    #[cold]
    fn take_from_any_hole(&mut self, size: u64) -> Option<Taken> {
        let hole = self.best_hole(class_of(size), size, usize::MAX)?;
        Some(self.take_from_hole(hole, size))
    }

    #[inline(always)]
    pub fn give(&mut self, mut id: u32) {
        let Span { before, after, .. } = *self.span(id);
        if let Some(hole) = before.filter(|&span| self.span(span).is_hole) {
            self.unlist(hole);
            self.merge(hole, id);
            id = hole;
        }
        match after {
            Some(after) => {
                if self.span(after).is_hole {
                    self.unlist(after);
                    self.merge(id, after);
                }
                self.list(id);
            }
            None => self.return_to_tail(id),
        }
    }

    #[inline(always)]
    fn span(&self, id: u32) -> &Span {
        &self.spans[id as usize]
    }

    #[inline(always)]
    fn span_mut(&mut self, id: u32) -> &mut Span {
        &mut self.spans[id as usize]
    }

    #[inline(always)]
    fn insert_block(&mut self, address: u64, size: u64, region: u32, before: Option<u32>) -> u32 {
        if self.spans.len() == self.spans.capacity() {
            self.reserve_span();
        }
        let id = self.spans.insert(Span {
            address,
            size,
            region,
            is_hole: false,
            before,
            after: None,
            previous: None,
            next: None,
        });
        let id = u32::try_from(id).expect("a pool holds fewer than 2³² blocks");
        if let Some(before) = before {
            self.span_mut(before).after = Some(id);
        }
        id
    }

    /// The only heap use of a hit. It is not the program's, so guards don't see it.
    #[cold]
    fn reserve_span(&mut self) {
        allocators::unseen(|| self.spans.reserve(1));
    }

    #[inline(always)]
    fn holes(&self, class: usize) -> impl Iterator<Item = (u32, &Span)> {
        let ids = std::iter::successors(self.classes.head(class), |&id| self.span(id).next);
        ids.map(|id| (id, self.span(id)))
    }

    #[inline(always)]
    fn best_hole(&self, class: usize, size: u64, candidates: usize) -> Option<u32> {
        let mut best = None;
        let mut best_rank = (u64::MAX, 0, 0);
        for (id, hole) in self.holes(class).take(candidates) {
            let rank = (hole.size, hole.region, hole.address);
            if hole.size >= size && rank < best_rank {
                (best, best_rank) = (Some(id), rank);
            }
        }
        best
    }

    #[inline(always)]
    fn take_from_hole(&mut self, id: u32, size: u64) -> Taken {
        self.unlist(id);
        let span = self.span_mut(id);
        let spare = std::mem::replace(&mut span.size, size) - size;
        let (address, region, after) = (span.address, span.region, span.after);
        if spare != 0 {
            let rest = self.insert_block(address + size, spare, region, Some(id));
            self.link(rest, after);
            self.list(rest);
        }
        Taken { id, address }
    }

    #[inline(always)]
    fn take_from_tail(&mut self, size: u64) -> Option<Taken> {
        let index = self.regions.iter().position(|r| r.end - r.top >= size)?;
        let region = &self.regions[index];
        let (serial, top, last) = (region.serial, region.top, region.last);
        let id = self.insert_block(top, size, serial, last);
        let region = &mut self.regions[index];
        (region.top, region.last) = (top + size, Some(id));
        Some(Taken { id, address: top })
    }

    #[inline(always)]
    fn return_to_tail(&mut self, id: u32) {
        let span = self.spans.remove(id as usize);
        if let Some(before) = span.before {
            self.span_mut(before).after = None;
        }
        let region = self.regions.iter_mut().find(|r| r.serial == span.region);
        let region = region.expect("a region stays while it holds a block");
        (region.top, region.last) = (span.address, span.before);
    }

    /// Extends `first` over `second`, which follows it.
    #[inline(always)]
    fn merge(&mut self, first: u32, second: u32) {
        let second = self.spans.remove(second as usize);
        self.span_mut(first).size += second.size;
        self.link(first, second.after);
    }

    #[inline(always)]
    fn link(&mut self, id: u32, after: Option<u32>) {
        self.span_mut(id).after = after;
        if let Some(after) = after {
            self.span_mut(after).before = Some(id);
        }
    }

    #[inline(always)]
    fn list(&mut self, id: u32) {
        let class = class_of(self.span(id).size);
        let next = self.classes.head(class);
        let span = self.span_mut(id);
        (span.is_hole, span.previous, span.next) = (true, None, next);
        if let Some(next) = next {
            self.span_mut(next).previous = Some(id);
        }
        self.classes.set_head(class, Some(id));
    }

    #[inline(always)]
    fn unlist(&mut self, id: u32) {
        let span = self.span_mut(id);
        span.is_hole = false;
        let (size, previous, next) = (span.size, span.previous, span.next);
        if let Some(next) = next {
            self.span_mut(next).previous = previous;
        }
        match previous {
            Some(previous) => self.span_mut(previous).next = next,
            None => self.classes.set_head(class_of(size), next),
        }
    }
}
