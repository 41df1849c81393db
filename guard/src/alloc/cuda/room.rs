//! Refuses a stream-ordered request for which the device has no room, before the driver's pool hears of it.
//!
//! That pool takes all the device's free memory before it refuses a request, which makes other programs fail
//! meanwhile. Under a budget it then keeps that memory. A plain request is refused at once.

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUmemoryPool};
use cudarc::driver::{DriverError, result};

use super::driver::beside_captures;
use crate::model::Size;

/// A request of up to this size is not checked. If it fails, then less than this was left for others anyway.
pub(super) const UNCHECKED: Size = Size::gib(1);

/// One of the figures of a live pool.
pub(super) fn read(pool: CUmemoryPool, figure: Attribute) -> Result<Size, DriverError> {
    let mut bytes = 0u64;
    // SAFETY: the pool is alive, and its figures are `u64`s.
    unsafe { sys::cuMemPoolGetAttribute(pool, figure, (&raw mut bytes).cast()) }.result()?;
    Ok(Size::bytes(bytes))
}

/// Fails if neither a live pool nor its device, which must be the current one, has room for a block.
#[cold]
pub(super) fn check(pool: CUmemoryPool, size: Size) -> Result<(), DriverError> {
    let bytes = size.get() as usize;
    let fits_on_the_device = || result::mem_get_info().map(|(free, _)| bytes <= free);
    beside_captures(|| {
        let held = read(pool, Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        let in_use = read(pool, Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        if in_use + size <= held || fits_on_the_device()? {
            return Ok(());
        }
        // The pool cannot join a block whose free is still queued to new memory, and a trim leaves just those.
        // SAFETY: the pool is alive.
        unsafe { sys::cuMemPoolTrimTo(pool, 0) }.result()?;
        if fits_on_the_device()? {
            return Ok(());
        }
        // It may yet fit, since the driver takes back what the process's other pools have to spare.
        // SAFETY: nothing uses the block.
        unsafe { result::free_sync(result::malloc_sync(bytes)?) }
    })
}
