//! The global allocator wrapper.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::sources::heap;

/// A global allocator that shows guards every host block of 4 KiB or more, so that a CPU run is
/// judged by the same rules as a GPU run. `no_leak` also judges the sum of the smaller blocks, and what C
/// libraries take from `malloc`. With the guard off it only forwards.
///
/// ```
/// #[global_allocator]
/// static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();
/// ```
///
/// A `realloc` counts as a free and an allocation, but shrinking a block passes the allocation check.
///
/// In a `#[guarded_test]`, or with `GPU_GUARD_KEEPERS=1`, it records every block, so that a report can name
/// the line that keeps a leak: see [`Keeper`](crate::Keeper).
#[derive(Debug, Default)]
pub struct Heap<A = System>(A);

impl Heap {
    /// Wraps the system's allocator.
    pub const fn system() -> Self {
        Self(System)
    }
}

impl<A> Heap<A> {
    /// Wraps another allocator, such as jemalloc or mimalloc.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

// The work on recorded blocks is apart, and takes its arguments in registers, so that a small block costs
// a comparison, an addition and a jump. Each method needs the promises of its namesake in `GlobalAlloc`.
impl<A: GlobalAlloc> Heap<A> {
    #[cold]
    #[inline(never)]
    unsafe fn alloc_recorded(&self, layout: Layout, must_be_zero: bool) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and the block that is cleared is new.
        let block = unsafe {
            match must_be_zero {
                true => self.0.alloc_zeroed(layout),
                false => heap::cleared(self.0.alloc(layout), layout, 0),
            }
        };
        heap::allocated(block, layout, false);
        block
    }

    #[cold]
    #[inline(never)]
    unsafe fn dealloc_recorded(&self, block: *mut u8, layout: Layout) {
        heap::freeing(block, layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn realloc_recorded(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let resize = move || unsafe { self.0.realloc(block, layout, size) };
        // SAFETY: the caller promises that the new size suits the alignment.
        let new = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        // SAFETY: the block has the new layout, and the part beyond the old size is new.
        let resize = move || unsafe { heap::cleared(resize(), new, layout.size()) };
        heap::resizing(block, (layout, new), resize)
    }
}

// SAFETY: every call goes to the wrapped allocator, only bytes that have no value yet are written,
// and the source never unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match heap::count_quickly(layout.size(), layout.size().cast_signed()) {
                true => self.0.alloc(layout),
                false => self.alloc_recorded(layout, false),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match heap::count_quickly(layout.size(), layout.size().cast_signed()) {
                true => self.0.alloc_zeroed(layout),
                false => self.alloc_recorded(layout, true),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match heap::count_quickly(layout.size(), -layout.size().cast_signed()) {
                true => self.0.dealloc(block, layout),
                false => self.dealloc_recorded(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match heap::count_quickly(
                layout.size().max(size),
                size.wrapping_sub(layout.size()).cast_signed(),
            ) {
                true => self.0.realloc(block, layout, size),
                false => self.realloc_recorded(block, layout, size),
            }
        }
    }
}
