//! The blocks of `Heap`, the global allocator.

use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::allocators;
use crate::config::keepers::smallest_block;
use crate::config::{Rules, keepers};
use crate::model::{Memory, Place, SMALL_HEAP_BLOCK, Size, Source};
use crate::runtime::guard::source::MemorySource;
use crate::runtime::ledger::blocks::Address;
use crate::runtime::ledger::events::{self, Freeing, NewBlock};
use crate::runtime::ledger::{pause, unjudged, young};
use crate::runtime::process::{self, fork};
use crate::stack;
pub(crate) use crate::sys::heap_sums::count_quickly;
use crate::sys::lock::Tracking;
use crate::sys::{clear, heap_sums};

/// Whether a `Heap` has allocated. It is written once, so that threads can share its cache line.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub(super) struct HeapBlocks;

impl MemorySource for HeapBlocks {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        (IS_IN_USE.load(Relaxed) && rules.judges(Memory::Heap)).then_some(Source::Heap)
    }

    fn look_for_use(&self) {
        if !IS_IN_USE.load(Relaxed) {
            std::hint::black_box(Vec::<u8>::with_capacity(SMALL_HEAP_BLOCK));
        }
    }
}

/// The blocks that are judged only where keepers are asked for.
pub(super) struct SmallBlocks;

impl MemorySource for SmallBlocks {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        (keepers::are_asked_for() && rules.judges(Memory::Heap)).then_some(Source::Keepers)
    }
}

/// Whether a new block will be searched for pointers, and so must not come with stale ones.
#[inline]
fn will_be_scanned(layout: Layout) -> bool {
    keepers::decide();
    keepers::are_on() && layout.align() >= align_of::<usize>()
}

/// Rids a block of stale pointers from the offset `from` on, if it will be scanned.
///
/// # Safety
/// The block is null, or has this layout and no values from there on.
#[inline]
pub(crate) unsafe fn cleared(block: *mut u8, layout: Layout, from: usize) -> *mut u8 {
    if will_be_scanned(layout) && !block.is_null() && from < layout.size() {
        // SAFETY: the caller's promise.
        unsafe { clear::old_values(block.add(from), layout.size() - from) };
    }
    block
}

/// Whether no guard is to hear of a block, even if it is recorded.
#[inline]
fn is_unjudged(size: usize) -> bool {
    size < SMALL_HEAP_BLOCK && !keepers::are_asked_for()
}

/// Whether every block is recorded now, on this thread.
#[inline]
fn records_all() -> bool {
    keepers::are_on() && Tracking::current() != Tracking::Off && !process::is_off()
}

#[inline(never)]
pub(crate) fn allocated(block: *mut u8, layout: Layout, shrunk: bool) {
    if !IS_IN_USE.load(Relaxed) {
        IS_IN_USE.store(true, Relaxed);
        fork::watch();
    }
    keepers::decide();
    if !block.is_null() {
        heap_sums::count(heap_sums::footprint(block, layout), smallest_block());
    }
    // The panic hook's backtrace takes megabytes, which are not the step's doing.
    if block.is_null() || layout.size() < smallest_block() || std::thread::panicking() {
        return;
    }
    let size = Size::bytes(layout.size() as u64);
    if is_unjudged(layout.size()) {
        if records_all() && Tracking::current() == Tracking::All {
            let _untracked = Tracking::Off.limit();
            process::catch_own_panic(|| unjudged::add(block as u64, size, will_be_scanned(layout)));
        }
        return;
    }
    let mut new = NewBlock::new(Place::HEAP, block as u64, size);
    new.block.marks.shrunk = shrunk;
    if records_all() && Tracking::current() == Tracking::All {
        let _untracked = Tracking::Off.limit();
        let waits = process::catch_own_panic(|| {
            (new.block.stack, new.block.marks.may_point) =
                (stack::capture(), will_be_scanned(layout));
            layout.size() < SMALL_HEAP_BLOCK && young::add(&new)
        });
        if waits != Some(false) {
            return;
        }
    }
    allocators::allocated_below(new.address, || events::allocated(&new));
}

#[inline(never)]
pub(crate) fn freeing(block: *mut u8, layout: Layout) {
    heap_sums::count(-heap_sums::footprint(block, layout), smallest_block());
    let size = layout.size();
    if size < smallest_block() {
        return;
    }
    if records_all() {
        pause::before_free();
        if is_unjudged(size) {
            unjudged::take(block as u64);
        } else if size < SMALL_HEAP_BLOCK && young::take(block as u64).is_some() {
            return;
        }
    }
    if !is_unjudged(size) {
        events::freed(Address::of(Place::HEAP, block as u64));
    }
}

/// Runs `resize`, which frees `block` of the layout `old` and gives one of the layout `new`, unless it returns null.
#[inline(never)]
pub(crate) fn resizing(
    block: *mut u8,
    (old, new): (Layout, Layout),
    resize: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let size = old.size();
    let moving = records_all().then(pause::before_move);
    let (young, unjudged) = match (&moving, is_unjudged(size)) {
        (None, _) => (None, None),
        (Some(_), true) => (None, unjudged::take(block as u64)),
        (Some(_), false) => (young::take(block as u64), None),
    };
    let address = Address::of(Place::HEAP, block as u64);
    let mut freeing = Freeing::NONE;
    if young.is_none() && !is_unjudged(size) {
        events::begin_free(&mut freeing, address);
    }
    let resized = resize();
    freeing.end(!resized.is_null());
    if resized.is_null() {
        young.inspect(|&it| young::put(block as u64, it));
        unjudged.inspect(|&it| unjudged::put(block as u64, it));
    } else {
        heap_sums::count(-heap_sums::footprint(block, old), smallest_block());
        allocated(resized, new, new.size() <= size);
    }
    resized
}
