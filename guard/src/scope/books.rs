//! The process's ledger, in shards. Its locks are leaves.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::core::Core;
use crate::engine::{self, Address, Block, Ledger, Space};
use crate::sync::Lock;

pub(super) type Entry = engine::Entry<Arc<Core>>;

/// Each has a cache line of its own, so that threads do not slow each other.
#[repr(align(128))]
struct Shard(Lock<Ledger<Arc<Core>>>);

const SHARDS: usize = 512;

static LEDGER: [Shard; SHARDS] = [const { Shard(Lock::new(Ledger::new())) }; SHARDS];

#[inline]
pub(super) fn shard(address: Address) -> &'static Lock<Ledger<Arc<Core>>> {
    if address.space == Space::Driver {
        return driver_shard();
    }
    // These bits are neither the lowest nor the highest, which the shard's own table goes by.
    &LEDGER[(FxBuildHasher.hash_one(address) >> 16) as usize % SHARDS].0
}

/// Holds all the driver's blocks: its calls are too slow to contend for long, and one table stays in
/// the cache.
#[inline]
pub(super) fn driver_shard() -> &'static Lock<Ledger<Arc<Core>>> {
    &LEDGER[0].0
}

/// Visits every live block, with the sources blinded.
pub(super) fn each_block(mut visit: impl FnMut(Address, &Block)) {
    for Shard(shard) in &LEDGER {
        for (address, block) in shard.lock().blocks() {
            visit(address, block);
        }
    }
}
