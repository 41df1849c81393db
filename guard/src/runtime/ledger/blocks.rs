//! The tables of live blocks. Each is cut into shards, whose locks are leaves.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::model::{Layer, Memory, Place};
use crate::runtime::guard::LiveGuard;
use crate::session::LiveBlock;
use crate::sys::lock::Lock;

pub(super) type Entry = LiveBlock<Arc<LiveGuard>>;

/// Each has a cache line of its own, so that threads do not slow each other.
#[repr(align(128))]
struct Shard(Lock<FxHashMap<u64, Entry>>);

/// The blocks of a set of addresses in which no two start at the same one.
///
/// Addresses that differ only in their lowest `NEAR` bits share a shard.
pub(crate) struct Table<const SHARDS: usize = 16, const NEAR: u32 = 0>([Shard; SHARDS]);

/// Allocators give each thread regions of its own, and fill one before the next.
static HEAP: Table<512, 18> = Table::new();

/// CUDA's unified addresses, and its handles. With 16 shards, eight threads slowed each other.
pub(crate) static DRIVER: Table<256> = Table::new();

/// The first block of a region has the region's address, so lent blocks need a table of their own.
static LENT: Table<64> = Table::new();

impl<const SHARDS: usize, const NEAR: u32> Table<SHARDS, NEAR> {
    pub const fn new() -> Self {
        Self([const { Shard(Lock::new(FxHashMap::with_hasher(FxBuildHasher))) }; SHARDS])
    }

    #[inline]
    pub fn address(&self, value: u64) -> Address<'_> {
        // These bits are neither the lowest nor the highest, which the shard's own table goes by.
        let shard = &self.0[(FxBuildHasher.hash_one(value >> NEAR) >> 40) as usize % SHARDS];
        Address { shard, value }
    }

    /// The addresses of its live blocks.
    pub(super) fn addresses(&self) -> Vec<u64> {
        let mut addresses = Vec::new();
        (self.0.iter()).for_each(|shard| addresses.extend(shard.0.lock().keys()));
        addresses
    }
}

/// What names a live block.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    shard: &'a Shard,
    pub value: u64,
}

impl PartialEq for Address<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.shard, other.shard) && self.value == other.value
    }
}

impl Address<'_> {
    /// Not for a tracker's blocks, since each tracker has its own table.
    #[inline]
    pub fn of(place: Place, value: u64) -> Self {
        match (place.layer, place.memory) {
            (Layer::Lent, _) => LENT.address(value),
            (_, Memory::Heap) => HEAP.address(value),
            _ => DRIVER.address(value),
        }
    }

    /// Returns the block that had the address, if its free went unseen.
    #[inline(always)]
    pub(super) fn insert(self, entry: Entry) -> Option<Entry> {
        self.shard.0.lock().insert(self.value, entry)
    }

    pub(super) fn is_live(self) -> bool {
        self.shard.0.lock().contains_key(&self.value)
    }

    #[inline(always)]
    pub(super) fn remove(self) -> Option<Entry> {
        self.shard.0.lock().remove(&self.value)
    }
}

/// Visits every live block but those of trackers, with tracking off.
pub(crate) fn for_each(mut visit: impl FnMut(u64, &Entry)) {
    for Shard(shard) in DRIVER.0.iter().chain(&HEAP.0).chain(&LENT.0) {
        shard.lock().iter().for_each(|(&at, it)| visit(at, it));
    }
}
