//! What this crate's allocators tell the guard, and how a block that the driver watch or `Heap` sees
//! below them still counts once.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::config::Rules;
use crate::model::{Memory, Place, Size, Source};
use crate::runtime::guard::source::MemorySource;
use crate::runtime::ledger::backlog;
use crate::runtime::ledger::blocks::{Address, DRIVER};
use crate::runtime::ledger::events::{self, NewBlock};
use crate::runtime::process;
pub(crate) use crate::runtime::run::out_of_memory::failed;
pub(crate) use crate::runtime::run::verdict::admit;
use crate::sys::lock::{Lock, Tracking};
use crate::sys::machine_memory;

/// Whether there has been an allocator over a device, and one over the heap.
static EXIST: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// The allocators' live blocks among the driver's. Their frees are heard of with or without CUPTI.
static OWN_BLOCKS: Lock<FxHashSet<u64>> = Lock::new(FxHashSet::with_hasher(FxBuildHasher));

/// What the allocators on a thread and the sources below them know of each other.
struct Overlap {
    /// The block that the driver watch or `Heap` last recorded.
    seen_below: Cell<Option<Address<'static>>>,
    /// The block whose free an allocator has recorded, and the driver has yet to see.
    freed_above: Cell<Option<Address<'static>>>,
    /// A back end is taking a fresh block.
    in_back_end: Cell<bool>,
}

thread_local! {
    static OVERLAP: Overlap = const {
        Overlap { seen_below: Cell::new(None), freed_above: Cell::new(None), in_back_end: Cell::new(false) }
    };
}

pub(super) struct Allocators;

impl MemorySource for Allocators {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        let mut kinds = [Memory::Device, Memory::Heap].into_iter().zip(&EXIST);
        let is_live = kinds.any(|(memory, exists)| rules.judges(memory) && exists.load(Relaxed));
        is_live.then_some(Source::Allocators)
    }
}

/// Says that an allocator over `place` exists, so guards have something to watch there.
pub(crate) fn announce(place: Place) {
    EXIST[usize::from(place.memory == Memory::Heap)].store(true, Relaxed);
}

/// Runs `allocate`, which takes a fresh block from the driver or the heap, and records the block
/// once, even if the driver watch or `Heap` sees it too.
pub(crate) fn fresh<T, E>(
    place: Place,
    size: Size,
    allocate: impl FnOnce() -> Result<T, E>,
    address: impl FnOnce(&T) -> u64,
) -> Result<T, E> {
    // A block that went to the backlog would not be noted as seen below, and so would count twice.
    backlog::close();
    OVERLAP.with(|overlap| {
        overlap.seen_below.set(None);
        overlap.in_back_end.set(true);
        let block = allocate();
        overlap.in_back_end.set(false);
        let new = block
            .as_ref()
            .map(|it| NewBlock::new(place, address(it), size));
        if let Ok(NewBlock { address, .. }) = new
            && address == DRIVER.address(address.value)
            && !process::is_off()
        {
            OWN_BLOCKS.lock().insert(address.value);
        }
        if let Some(new) = new
            .ok()
            .filter(|new| overlap.seen_below.take() != Some(new.address))
        {
            events::allocated(&new);
        }
        block
    })
}

/// Records that a pool lent a block. `place` is at `Layer::Lent`.
pub(crate) fn lent(place: Place, address: u64, size: Size) {
    events::allocated(&NewBlock::new(place, address, size));
}

/// Records the end of a fresh or lent block. Call it before the address can be handed out again.
pub(crate) fn freeing(place: Place, address: u64) {
    let address = Address::of(place, address);
    if address == DRIVER.address(address.value) && !process::is_off() {
        OWN_BLOCKS.lock().remove(&address.value);
    }
    if events::freed(address) {
        OVERLAP.with(|overlap| overlap.freed_above.set(Some(address)));
    }
}

/// Ends the driver's live blocks that no allocator will report the free of.
pub(super) fn forget_others_blocks() {
    events::forget(&DRIVER, |at| OWN_BLOCKS.lock().contains(&at));
}

/// Runs `work` with its allocations unseen: for an allocator's own bookkeeping.
pub(crate) fn unseen<R>(work: impl FnOnce() -> R) -> R {
    let _untracked = Tracking::Foreign.limit();
    work()
}

/// Has `record` take a block that the driver watch or `Heap` saw.
#[inline(always)]
pub(super) fn allocated_below(address: Address<'static>, record: impl FnOnce()) {
    if Tracking::current() == Tracking::All {
        record();
        let _ = OVERLAP.try_with(|overlap| overlap.seen_below.set(Some(address)));
    }
}

/// Whether an allocator has recorded the free of a block that is no longer known.
#[inline]
pub(super) fn was_freed_above(address: Address<'static>) -> bool {
    OVERLAP.try_with(|overlap| overlap.freed_above.take()) == Ok(Some(address))
}

/// Whether a back end on this thread is taking a fresh block.
pub(super) fn is_in_back_end() -> bool {
    OVERLAP.with(|overlap| overlap.in_back_end.get())
}

/// Says that the driver had no room for `size` bytes. An allocator's own call is left to that
/// allocator, since an adaptor above it may yet recover.
pub(super) fn failed_below(place: Place, size: Size) {
    if !is_in_back_end() {
        let is_on_host = place.memory == Memory::Pinned;
        failed(place, size, None, &|| is_on_host.then(machine_memory)?);
    }
}
