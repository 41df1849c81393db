//! A table of small heap blocks by address, for keepers.

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::model::SMALL_HEAP_BLOCK;
use crate::sys::lock::{Lock, Locked};

const SHARDS: usize = 32;

#[repr(align(128))]
struct Shard<T>(Lock<FxHashMap<u64, T>>);

pub(super) struct Shards<T>([Shard<T>; SHARDS]);

impl<T> Shards<T> {
    pub const fn new() -> Self {
        Self([const { Shard(Lock::new(FxHashMap::with_hasher(FxBuildHasher))) }; SHARDS])
    }

    /// Allocators give each thread regions of its own, so threads seldom meet in a shard.
    fn of(&self, address: u64) -> Locked<'_, FxHashMap<u64, T>> {
        let Shard(shard) = &self.0[(address >> 20 ^ address >> 26) as usize % SHARDS];
        shard.lock()
    }

    pub fn insert(&self, address: u64, block: T) {
        let mut shard = self.of(address);
        if shard.capacity() == 0 {
            // A table that began as a small block would lower the sum of those when it grew.
            shard.reserve(SMALL_HEAP_BLOCK / size_of::<T>());
        }
        shard.insert(address, block);
    }

    pub fn remove(&self, address: u64) -> Option<T> {
        self.of(address).remove(&address)
    }

    /// Locks each shard in turn.
    pub fn each(&self) -> impl Iterator<Item = Locked<'_, FxHashMap<u64, T>>> {
        self.0.iter().map(|Shard(shard)| shard.lock())
    }
}
