//! Blocks from `cuMemCreate`, which live until they are both released and unmapped.

use std::collections::BTreeMap;

use crate::engine::Address;
use crate::scope::events;
use crate::sync::Lock;

type PhysicalHandle = u64;

struct Blocks {
    /// The handles and mappings that keep each block alive.
    references: BTreeMap<PhysicalHandle, u64>,
    mappings: BTreeMap<u64, PhysicalHandle>,
}

static BLOCKS: Lock<Blocks> = Lock::new(Blocks {
    references: BTreeMap::new(),
    mappings: BTreeMap::new(),
});

#[cold]
pub(super) fn created(handle: PhysicalHandle) {
    BLOCKS.lock().references.insert(handle, 1);
}

#[cold]
pub(super) fn retained(handle: PhysicalHandle) {
    BLOCKS
        .lock()
        .references
        .entry(handle)
        .and_modify(|count| *count += 1);
}

#[cold]
pub(super) fn mapped(address: u64, handle: PhysicalHandle) {
    retained(handle);
    BLOCKS.lock().mappings.insert(address, handle);
}

#[cold]
pub(super) fn releasing(handle: PhysicalHandle) {
    let mut blocks = BLOCKS.lock();
    let Some(count) = blocks.references.get_mut(&handle) else {
        return;
    };
    *count -= 1;
    if *count == 0 {
        blocks.references.remove(&handle);
        drop(blocks);
        events::freed(Address::of_driver(handle));
    }
}

#[cold]
pub(super) fn unmapping(address: u64, length: u64) {
    let range = address..address.saturating_add(length);
    let unmapped: Vec<_> = BLOCKS
        .lock()
        .mappings
        .extract_if(range, |_, _| true)
        .collect();
    for (_, handle) in unmapped {
        releasing(handle);
    }
}
