//! What `Heap` and the allocators tell the guard. `inert/tap.rs` is its twin for the guard off.

use std::cell::Cell;

use super::{CUDA_ALLOCATOR, HEAP, HOST_ALLOCATOR};
use crate::alloc::{DeviceMemory, Error, machine_memory};
use crate::engine::{Address, Marks};
use crate::scope::events::{self, Via};
use crate::scope::{admit, out_of_memory};
use crate::sync::Sight;
use crate::{Memory, Place, Size};

thread_local! {
    /// The block that the driver watch or `Heap` last recorded on this thread.
    static SEEN_BELOW: Cell<Option<Address>> = const { Cell::new(None) };
    /// The block whose free an allocator has announced, and the driver has yet to see.
    static ANNOUNCED: Cell<Option<Address>> = const { Cell::new(None) };
    /// A back end is taking a fresh block.
    static IN_BACK_END: Cell<bool> = const { Cell::new(false) };
}

/// Says that an allocator over `place` exists, so guards have something to watch there.
pub(crate) fn announce(place: Place) {
    if place.memory == Memory::Heap {
        HOST_ALLOCATOR.note()
    } else {
        CUDA_ALLOCATOR.note()
    }
}

/// Fails the allocation check before a back end takes `size` fresh bytes: in a strict steady step,
/// this panics. Hold no lock across it.
pub(crate) fn admit(place: Place, size: Size) {
    admit::admit(place, size);
}

/// Runs `allocate`, which takes a fresh block from the driver or the heap, and records the block
/// once, even if the driver watch or `Heap` sees it too.
pub(crate) fn fresh<T, E>(
    place: Place,
    size: Size,
    allocate: impl FnOnce() -> Result<T, E>,
    address: impl FnOnce(&T) -> u64,
) -> Result<T, E> {
    SEEN_BELOW.replace(None);
    IN_BACK_END.replace(true);
    let block = allocate();
    IN_BACK_END.replace(false);
    let block = block?;
    let address = address(&block);
    if SEEN_BELOW.take() != Some(Address::of(place, address)) {
        events::allocated(Via::Allocator, place, address, size, Marks::default());
    }
    Ok(block)
}

/// Says that an allocator returns `error` to a user who asked for `size` bytes. `memory` gives the
/// back end's figures.
pub(crate) fn failed(
    place: Place,
    size: Size,
    error: &Error,
    memory: &dyn Fn() -> Option<DeviceMemory>,
) {
    out_of_memory::failed(place, size, Some(error), memory);
}

/// Says that the driver had no room for `size` bytes. An allocator's own call is left to that
/// allocator, since an adaptor above it may yet recover.
pub(super) fn failed_below(place: Place, size: Size) {
    if !IN_BACK_END.get() {
        let on_host = matches!(place.memory, Memory::Pinned);
        out_of_memory::failed(place, size, None, &|| {
            on_host.then(machine_memory).flatten()
        });
    }
}

/// Records that a pool lent a block. `place` is at `Layer::Lent`.
pub(crate) fn lent(place: Place, address: u64, size: Size) {
    events::allocated(Via::Allocator, place, address, size, Marks::default());
}

/// Records the end of a fresh or lent block. Call it before the address can be handed out again.
pub(crate) fn freeing(place: Place, address: u64) {
    let address = Address::of(place, address);
    if events::freed(address) {
        ANNOUNCED.replace(Some(address));
    }
}

/// Runs `work` with its allocations unseen: for an allocator's own bookkeeping.
pub(crate) fn unseen<R>(work: impl FnOnce() -> R) -> R {
    let _unseen = Sight::FreesOnly.limit();
    work()
}

/// Records a block that the driver watch or `Heap` saw.
#[inline]
pub(super) fn seen_below(via: Via, place: Place, address: u64, size: Size, marks: Marks) {
    if Sight::current() == Sight::Everything {
        events::allocated(via, place, address, size, marks);
        SEEN_BELOW.replace(Some(Address::of(place, address)));
    }
}

/// Whether the free of a block that is not on the books has been recorded already.
#[inline]
pub(super) fn was_announced(address: Address) -> bool {
    ANNOUNCED.try_with(Cell::take) == Ok(Some(address))
}

#[inline(never)]
pub(crate) fn heap_allocated(block: *mut u8, size: usize, shrunk: bool) {
    HEAP.note();
    // The panic hook's backtrace takes megabytes, which are not the step's doing.
    if !block.is_null() && !std::thread::panicking() {
        let marks = Marks {
            shrunk,
            ..Marks::default()
        };
        seen_below(
            Via::Heap,
            Place::HEAP,
            block as u64,
            Size::bytes(size as u64),
            marks,
        );
    }
}

#[inline(never)]
pub(crate) fn heap_freeing(block: *mut u8) {
    events::freed(Address::of(Place::HEAP, block as u64));
}

/// Runs `resize`, which frees `block` unless it returns null.
#[inline(never)]
pub(crate) fn heap_resizing(block: *mut u8, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    let freeing = events::Freeing::begin(Address::of(Place::HEAP, block as u64));
    let resized = resize();
    if let Some(freeing) = freeing {
        freeing.end(!resized.is_null());
    }
    resized
}
