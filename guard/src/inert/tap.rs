//! The twin of `watch/tap.rs` with the guard off: nothing is recorded.

use crate::alloc::{DeviceMemory, Error};
use crate::{Place, Size};

#[inline]
pub(crate) fn announce(_place: Place) {}

#[inline]
pub(crate) fn admit(_place: Place, _size: Size) {}

#[inline]
pub(crate) fn fresh<T, E>(
    _place: Place,
    _size: Size,
    allocate: impl FnOnce() -> Result<T, E>,
    _address: impl FnOnce(&T) -> u64,
) -> Result<T, E> {
    allocate()
}

#[inline]
pub(crate) fn failed(
    _place: Place,
    _size: Size,
    _error: &Error,
    _memory: &dyn Fn() -> Option<DeviceMemory>,
) {
}

#[inline]
pub(crate) fn lent(_place: Place, _address: u64, _size: Size) {}

#[inline]
pub(crate) fn freeing(_place: Place, _address: u64) {}

#[inline]
pub(crate) fn unseen<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline]
pub(crate) fn heap_allocated(_block: *mut u8, _size: usize, _shrunk: bool) {}

#[inline]
pub(crate) fn heap_freeing(_block: *mut u8) {}

#[inline]
pub(crate) fn heap_resizing(_block: *mut u8, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    resize()
}
