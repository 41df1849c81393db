//! The untyped blocks that allocators pass to each other, which only this crate can name.

use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::Size;

/// Every block starts at a multiple of this, as the CUDA driver's do.
pub const ALIGNMENT: u64 = 256;

/// What the driver rounds a direct allocation up to.
pub const PAGE: u64 = 2 << 20;

/// The largest request. It leaves room to round up without overflow.
pub const LARGEST: u64 = isize::MAX as u64 - PAGE;

pub trait Sealed {}

/// A request for a block, on its way down a stack of adaptors.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// From 1 to [`LARGEST`].
    pub(super) bytes: u64,
    /// The user's call.
    pub(super) site: &'static Location<'static>,
    /// The back end must ask the guard before it allocates.
    pub(super) guarded: bool,
    /// A pool above will carve this block up, and report the pieces instead of the whole.
    pub(super) region: bool,
}

impl Request {
    #[inline]
    #[track_caller]
    pub(super) fn new(bytes: u64) -> Self {
        Self {
            bytes,
            site: Location::caller(),
            guarded: false,
            region: false,
        }
    }

    pub(super) fn size(self) -> Size {
        Size::bytes(self.bytes)
    }
}

/// What an [`Owner`] knows of a block that it handed out.
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    pub(super) address: u64,
    /// The size that was requested.
    pub(super) bytes: u64,
    /// The owner's own note.
    pub(super) token: usize,
    /// As in the request.
    pub(super) region: bool,
    /// A CUDA graph may hold the address.
    pub(super) captured: bool,
}

impl Loan {
    #[inline]
    pub(super) fn new(request: Request, address: u64, token: usize) -> Self {
        Self {
            address,
            bytes: request.bytes,
            token,
            region: request.region,
            captured: false,
        }
    }

    pub(super) fn contains(self, address: u64) -> bool {
        (self.address..self.address + self.bytes).contains(&address)
    }
}

/// Whoever takes a block back.
pub trait Owner<B>: Send + Sync {
    fn backend(&self) -> &B;

    /// Work still queued on the block is ordered before later work on the back end's stream.
    fn give(&self, loan: Loan);
}

/// Exclusive use of a range of memory, which returns to its owner on drop.
///
/// Code outside can come by one, and must not be able to change it:
///
/// ```compile_fail,E0616
/// fn redirect(backend: impl gpu_guard::alloc::Backend) {
///     backend.empty().loan.address = 8;
/// }
/// ```
pub struct RawBuffer<B> {
    pub(super) loan: Loan,
    owner: Arc<dyn Owner<B>>,
    /// The block was all zeros when it was handed out.
    pub(super) zeroed: bool,
}

impl<B> RawBuffer<B> {
    #[inline(always)]
    pub(super) fn new(loan: Loan, owner: Arc<dyn Owner<B>>) -> Self {
        Self {
            loan,
            owner,
            zeroed: false,
        }
    }

    #[inline(always)]
    pub(super) fn backend(&self) -> &B {
        self.owner.backend()
    }
}

impl<B> Drop for RawBuffer<B> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.loan.bytes != 0 {
            self.owner.give(self.loan);
        }
    }
}

/// Locks a mutex whose data is whole at every point that can unwind.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
