//! How many bytes `Heap` has handed out, as a sum on each thread.
//!
//! A thread adds to a slot that it has to itself, so a small block costs no atomic operation. A block may be
//! freed on another thread, so only the sum of all slots means anything. A slot keeps its numbers when its
//! thread ends, and the next thread carries on from them.

use std::alloc::Layout;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use super::lock::Tracking;
use crate::model::{SMALL_HEAP_BLOCK, SignedBytes};

#[repr(align(128))]
struct Slot {
    /// By the thread's [`Tracking`], which tells the guard's own blocks from the program's.
    small: [AtomicIsize; 4],
    large: AtomicIsize,
    is_taken: AtomicBool,
}

impl Slot {
    const fn new() -> Self {
        Self {
            small: [const { AtomicIsize::new(0) }; 4],
            large: AtomicIsize::new(0),
            is_taken: AtomicBool::new(false),
        }
    }
}

static SLOTS: [Slot; 1024] = [const { Slot::new() }; 1024];

/// How many of them have ever been taken.
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);

/// For threads that are ending, or that found no slot.
static SHARED: Slot = Slot::new();

/// Gives the thread's slot back when the thread ends.
struct Tenancy(Cell<bool>);

thread_local! {
    /// The size below which the thread only counts a block, and its slot. The size is 0 while it has none.
    static OWN: Cell<(usize, &'static Slot)> = const { Cell::new((0, &SHARED)) };
    static TENANCY: Tenancy = const { Tenancy(Cell::new(false)) };
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        OWN.replace((0, &SHARED)).1.is_taken.store(false, Release);
    }
}

/// Counts a change in bytes, if the block is one that needs nothing more. Otherwise call [`count`].
#[inline(always)]
pub(crate) fn count_quickly(size: usize, change: isize) -> bool {
    let (limit, slot) = OWN.get();
    if size < limit {
        let sum = &slot.small[Tracking::current() as usize];
        sum.store(sum.load(Relaxed).wrapping_add(change), Relaxed);
    }
    size < limit
}

/// The bytes that a block takes of glibc's `malloc`, but for a header. It maps a large block apart, in whole pages,
/// and their spare end must not pass for the memory of C libraries.
///
/// The block may be another allocator's, so only its address can tell. That misleads for one block in 256 of
/// the usual alignment, and by about a page.
#[inline]
pub(crate) fn footprint(block: *mut u8, layout: Layout) -> isize {
    const SMALLEST_MAPPED: usize = 128 << 10;
    const PAGE: usize = 4096;
    const HEADER: usize = 16;
    const WORD: usize = size_of::<usize>();

    let (size, align) = (layout.size(), layout.align().max(HEADER));
    if size < SMALLEST_MAPPED || block.addr() % PAGE != align {
        return size.cast_signed();
    }
    let padding = if align > HEADER {
        align + 3 * HEADER
    } else {
        0
    };
    let chunk = (size + WORD).next_multiple_of(HEADER) + padding;
    (chunk + WORD).next_multiple_of(PAGE).cast_signed()
}

/// Counts a block, or with a negative size its free. From now on, those below `limit` are counted quickly.
#[inline]
pub(crate) fn count(size: isize, limit: usize) {
    if OWN.get().0 == 0 && TENANCY.try_with(|it| it.0.replace(true)) == Ok(false) {
        take_slot(limit);
    }
    let (known, slot) = OWN.get();
    if known != 0 && known < limit {
        OWN.set((limit, slot));
    }
    let sum = match size.unsigned_abs() < SMALL_HEAP_BLOCK {
        true => &slot.small[Tracking::current() as usize],
        false => &slot.large,
    };
    match known {
        0 => _ = sum.fetch_add(size, Relaxed),
        _ => sum.store(sum.load(Relaxed).wrapping_add(size), Relaxed),
    }
}

#[cold]
fn take_slot(limit: usize) {
    let takes = |slot: &Slot| !slot.is_taken.load(Relaxed) && !slot.is_taken.swap(true, Acquire);
    if let Some(index) = SLOTS.iter().position(takes) {
        SLOTS_USED.fetch_max(index + 1, Relaxed);
        OWN.set((limit, &SLOTS[index]));
    }
}

/// The live bytes of the whole process.
#[derive(Clone, Copy)]
pub(crate) struct Sums {
    /// Those in the program's blocks of under 4 KiB, and in the guard's.
    pub small: SignedBytes,
    pub own: SignedBytes,
    /// Those in all blocks, the guard's own too.
    pub all: SignedBytes,
}

/// `None` if the program has no `Heap`.
pub(crate) fn sums() -> Option<Sums> {
    let slots = &SLOTS[..SLOTS_USED.load(Relaxed)];
    let sum = |of: &dyn Fn(&Slot) -> &AtomicIsize| {
        let parts = slots.iter().chain([&SHARED]).map(|it| of(it).load(Relaxed));
        parts.fold(0, isize::wrapping_add) as SignedBytes
    };
    let small = |tracking: Tracking| sum(&|slot| &slot.small[tracking as usize]);
    let programs = small(Tracking::All) + small(Tracking::Foreign);
    let guards = small(Tracking::FreesOnly) + small(Tracking::Off);
    (!slots.is_empty()).then(|| Sums {
        small: programs,
        own: guards,
        all: programs + guards + sum(&|slot| &slot.large),
    })
}
