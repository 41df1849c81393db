//! What the allocators tell the guard, with the guard off: nothing.

use crate::{Place, Size};

/// Says that an allocator over `place` exists, so guards have something to watch there.
#[inline]
pub(crate) fn announce(_place: Place) {}

/// Fails the allocation check before a back end takes `size` fresh bytes: with the guard on, this
/// panics in a strict steady step. Hold no lock across it.
#[inline]
pub(crate) fn admit(_place: Place, _size: Size) {}

/// Runs `allocate`, which takes a fresh block from the driver or the heap, and records the block
/// once, even if the driver watch or `Heap` sees it too.
#[inline]
pub(crate) fn fresh<T, E>(
    _place: Place,
    _size: Size,
    allocate: impl FnOnce() -> Result<T, E>,
    _address: impl FnOnce(&T) -> u64,
) -> Result<T, E> {
    allocate()
}

/// Records that a pool lent a block. `place` is at `Layer::Lent`.
#[inline]
pub(crate) fn lent(_place: Place, _address: u64, _size: Size) {}

/// Records the end of a fresh or lent block. Call it before the address can be handed out again.
#[inline]
pub(crate) fn freeing(_place: Place, _address: u64) {}

/// Runs `work` unseen by every source: for an allocator's own bookkeeping.
#[inline]
pub(crate) fn unseen<R>(work: impl FnOnce() -> R) -> R {
    work()
}
