//! What a pool's lock protects: its regions, its loans and its statistics.

use slab::Slab;

use super::arena::Arena;
use super::stats::PoolStats;
use crate::alloc::raw::{ALIGNMENT, Loan, PAGE, RawBuffer, Request};

pub(super) struct Region<B> {
    pub block: RawBuffer<B>,
    /// The user asked for it ahead of need.
    pub reserved: bool,
    /// Where the memory that was never lent begins. Kept only while blocks are poisoned.
    untouched: u64,
}

pub(super) struct State<B> {
    pub arena: Arena,
    pub regions: Vec<Region<B>>,
    /// With reuse off, there are no regions, and each loan is a whole block from below.
    pub whole: Slab<RawBuffer<B>>,
    pub captured: Vec<Loan>,
    /// With reuse off, the bytes that were preallocated and precached.
    pub reserved: u64,
    pub stats: PoolStats,
}

#[inline]
pub(super) fn rounded(bytes: u64) -> u64 {
    bytes.next_multiple_of(ALIGNMENT)
}

impl<B> State<B> {
    pub fn new() -> Self {
        Self {
            arena: Arena::new(),
            regions: Vec::new(),
            whole: Slab::new(),
            captured: Vec::new(),
            reserved: 0,
            stats: PoolStats::default(),
        }
    }

    #[inline(always)]
    pub fn carve(&mut self, request: Request) -> Option<Loan> {
        let taken = self.arena.take(rounded(request.bytes))?;
        Some(self.lend(request, taken.address, taken.id as usize))
    }

    #[inline]
    pub fn lend(&mut self, request: Request, address: u64, token: usize) -> Loan {
        self.stats.requested.raise(request.bytes);
        self.stats.in_use.raise(rounded(request.bytes));
        Loan::new(request, address, token)
    }

    #[inline(always)]
    pub fn restore(&mut self, loan: Loan) {
        self.stats.requested.lower(loan.bytes);
        self.stats.in_use.lower(rounded(loan.bytes));
        self.arena.give(loan.token as u32);
    }

    pub fn held(&self) -> u64 {
        self.stats.held.current.get()
    }

    pub fn add_region(&mut self, block: RawBuffer<B>, reserved: bool) {
        self.arena.add_region(block.loan.address, block.loan.bytes);
        self.stats.held.raise(block.loan.bytes);
        self.regions.push(Region {
            untouched: block.loan.address,
            block,
            reserved,
        });
    }

    /// Notes that `loan` is lent, and says whether any of it was before.
    pub fn note_lent(&mut self, loan: Loan) -> bool {
        let mut regions = self.regions.iter_mut();
        let region = regions.find(|region| region.block.loan.contains(loan.address));
        region.is_some_and(|region| {
            let was_lent = loan.address < region.untouched;
            region.untouched = region.untouched.max(loan.address + loan.bytes);
            was_lent
        })
    }

    /// The address and size of each region that the user asked for.
    pub fn reservations(&self) -> Vec<(u64, u64)> {
        let reserved = self.regions.iter().filter(|region| region.reserved);
        reserved
            .map(|r| (r.block.loan.address, r.block.loan.bytes))
            .collect()
    }

    /// 2 MiB, doubled for each grown region that is still held. Regions that were cut short don't
    /// make it run ahead of the pool's size.
    pub fn next_region(&self) -> u64 {
        let grown = self.regions.iter().filter(|region| !region.reserved);
        let doubled = PAGE << grown.count().min(32);
        doubled.min(whole_pages(self.held()) + PAGE)
    }
}

pub(super) fn whole_pages(bytes: u64) -> u64 {
    bytes - bytes % PAGE
}
