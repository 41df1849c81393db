//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! it neither unwinds, prints nor looks up symbols.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::attribution::{self, Attribution};
use super::guard::LiveGuard;
use super::live_blocks::{self, Entry};
use super::process::PROCESS;
use super::{batch, fork, recording};
use crate::model::{Address, AddressSpace, Block, Marks, Memory, Place, Size, StackId, StepId};
use crate::session::LiveBlock;
use crate::stack;
use crate::sys::lock::Tracking;

/// A block as its source saw it.
#[derive(Clone, Copy)]
pub(crate) struct NewBlock<'a> {
    pub place: Place,
    pub address: Address,
    pub size: Size,
    pub marks: Marks,
    /// `StackId::NONE` unless the source has captured it already.
    pub stack: StackId,
    pub label: Option<&'a str>,
    /// Whether it was seen as a call of the driver. Such calls may wait in the batch, and a guard
    /// that watches the counters instead is not told of them.
    pub is_driver_call: bool,
}

impl NewBlock<'_> {
    #[inline]
    pub fn new(place: Place, address: u64, size: Size) -> Self {
        Self {
            place,
            address: Address::of(place, address),
            size,
            marks: Marks::default(),
            stack: StackId::NONE,
            label: None,
            is_driver_call: false,
        }
    }

    /// Blocks off the heap get a stack outside steps too, to explain an out-of-memory error.
    #[inline(always)]
    fn stack_for_any_use(&self) -> StackId {
        match self.place.memory != Memory::Heap && PROCESS.newest_guard().0 > 0 {
            true => stack::capture(),
            false => self.stack,
        }
    }

    #[inline]
    fn block(&self, stack: StackId) -> Block {
        Block {
            marks: self.marks,
            epoch: PROCESS.epoch(),
            ..Block::new(self.place, self.size, stack)
        }
    }
}

/// Runs `work` with tracking off. If the guard itself panics there, the event is lost and reports say so.
#[inline]
fn contained<R>(work: impl FnOnce() -> R) -> Option<R> {
    let _untracked = Tracking::Off.limit();
    caught(work)
}

/// The same with tracking as it is. The driver's callback puts this around all of its work, so the
/// driver's blocks need no second one, which would copy each event.
#[inline]
pub(crate) fn caught<R>(work: impl FnOnce() -> R) -> Option<R> {
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    result
        .map_err(|_| PROCESS.has_lost_an_event.store(true, Relaxed))
        .ok()
}

/// This is inlined so that a block goes from the driver's callback to the batch in registers.
#[inline(always)]
pub(crate) fn allocated(new: NewBlock) {
    if Tracking::current() != Tracking::All || PROCESS.is_off() {
        return;
    }
    if !new.is_driver_call {
        fork::watch();
        contained(move || add(new, new.block(new.stack_for_any_use())));
        return;
    }
    let _untracked = Tracking::Off.limit();
    let stack = new.stack_for_any_use();
    let noted = in_batch(
        #[inline(always)]
        |guard, step| {
            batch::allocated(guard, step, new.address.value, || new.block(stack));
            Some(())
        },
    );
    if noted.is_none() {
        add(new, new.block(stack));
    }
}

/// Records a block that the thread allocated in the scopes that it is still in. Call it with tracking off.
pub(super) fn allocated_earlier(new: NewBlock) {
    add(new, new.block(new.stack));
}

/// Runs `work` if the thread's driver calls may wait in the batch. A trace needs them at once.
#[inline(always)]
fn in_batch<R>(work: impl FnOnce(&Arc<LiveGuard>, StepId) -> Option<R>) -> Option<R> {
    attribution::with_only_step(
        #[inline(always)]
        |guard, step| {
            let may_wait = guard.hears_driver.load(Relaxed) && !recording::is_on();
            if may_wait { work(guard, step) } else { None }
        },
    )
}

/// Tells the guards of a block at once, and adds it to the live blocks.
#[inline(never)]
fn add(new: NewBlock, block: Block) {
    // Built in place, for the reason that `push_in_place` gives.
    let mut entry = Box::write(Box::new_uninit(), LiveBlock::new(block));
    attribution::with(|attribution| count(&mut entry, new, attribution));
    let stale = live_blocks::lock(new.address).insert(new.address, entry);
    // The free of a block that had the address went unseen, as when a context is destroyed.
    if let Some(stale) = stale {
        free(&stale, Attribution::default());
    }
}

#[inline]
fn count(entry: &mut Entry, new: NewBlock, attribution: Attribution) {
    let block = &mut entry.block;
    match (attribution.is_empty(), block.stack == StackId::NONE) {
        (false, true) => block.stack = stack::capture(),
        (true, false) => attribution::note_unjudged(block),
        _ => {}
    }
    let mut recording = recording::lock();
    for (guard, step, other) in attribution.with_threads() {
        if new.is_driver_call && !guard.hears_driver.load(Relaxed) {
            continue;
        }
        let treatment = guard.lock().allocate(step, &entry.block, other, new.label);
        if let Some(treatment) = treatment {
            treatment.note(guard, entry);
        }
    }
    let origin = |id| {
        let (_, step, other) = attribution.with_threads().find(|it| it.0.id == id)?;
        Some((step, other.map(|other| &other.worker)))
    };
    recording.add(|trace| trace.allocated((new.address.value, new.label), entry, origin));
}

/// Records a free, and says whether the block was known.
#[inline]
pub(crate) fn freed(address: Address) -> bool {
    Freeing::begin(address).map(|it| it.end(true)).is_some()
}

/// A block that is set aside while a call that may fail frees it. It has to leave the live blocks
/// before the call, which can give its address to another thread.
pub(crate) struct Freeing(Taken);

enum Taken {
    FromTable(Address, Entry),
    /// Its free is noted already. The batch keeps the block, since copying it would stall the processor.
    FromBatch,
}

impl Freeing {
    #[inline(always)]
    pub fn begin(address: Address) -> Option<Self> {
        if Tracking::current() == Tracking::Off || PROCESS.is_off() {
            return None;
        }
        if address.space == AddressSpace::DRIVER {
            let _untracked = Tracking::Off.limit();
            if in_batch(|guard, step| batch::freed(guard, step, address.value)).is_some() {
                return Some(Self(Taken::FromBatch));
            }
        }
        Some(Self(Taken::FromTable(address, take_from_table(address)?)))
    }

    /// Records the free, or puts the block back if the call failed.
    #[inline(always)]
    pub fn end(self, freed: bool) {
        match self.0 {
            Taken::FromBatch if freed => {}
            Taken::FromBatch => _ = contained(return_to_batch),
            Taken::FromTable(address, entry) => end_in_table(address, entry, freed),
        }
    }
}

#[inline(never)]
fn end_in_table(address: Address, entry: Entry, freed: bool) {
    contained(move || match freed {
        true => attribution::with(|during| free(&entry, during)),
        false => drop(live_blocks::lock(address).insert(address, entry)),
    });
}

#[cold]
fn return_to_batch() {
    // If another thread has had the guard told of the free, the block comes back as what remains.
    if let Some((address, mut block)) = batch::take_back_free() {
        block.marks.shrunk = true;
        let mut new = NewBlock::new(block.place, address, block.size);
        new.is_driver_call = true;
        add(new, block);
    }
}

#[inline(never)]
fn take_from_table(address: Address) -> Option<Entry> {
    contained(|| live_blocks::lock(address).remove(&address))?
}

/// Ends the live blocks of a source that will report no more.
pub(crate) fn forget(space: AddressSpace) {
    forget_except(space, |_| false);
}

/// The same, but for the addresses that another source will still report on.
pub(crate) fn forget_except(space: AddressSpace, stays: impl Fn(u64) -> bool) {
    let mut addresses = Vec::new();
    live_blocks::for_each(|address, _| {
        addresses.extend((address.space == space).then_some(address))
    });
    let _untracked = Tracking::Off.limit();
    for address in addresses.into_iter().filter(|it| !stays(it.value)) {
        let entry = live_blocks::lock(address).remove(&address);
        entry.inspect(|entry| free(entry, Attribution::default()));
    }
}

/// The place and size of a block from before the watch, if a step wants to know of its free.
#[cold]
pub(crate) fn unknown_block(
    identify: impl FnOnce() -> Option<(Place, Size)>,
) -> Option<(Place, Size)> {
    let _untracked = Tracking::Off.limit();
    attribution::with(|during| !during.is_empty()).then(identify)?
}

/// Records the free of a block from before the watch.
#[cold]
pub(crate) fn freed_unknown((place, size): (Place, Size)) {
    let _untracked = Tracking::Off.limit();
    let block = LiveBlock::new(Block::new(place, size, StackId::NONE));
    attribution::with(|during| free(&block, during));
}

#[inline]
fn free(live: &LiveBlock<Arc<LiveGuard>>, during: Attribution) {
    let mut recording = recording::lock();
    recording.add(|trace| trace.freed(live, during.steps()));
    live.free(during.steps());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_the_guards_own_does_not_unwind_and_is_noted() {
        assert_eq!(contained(|| panic!("a fault")), None::<()>);
        assert!(PROCESS.has_lost_an_event.load(Relaxed));
        assert_eq!(Tracking::current(), Tracking::All);
    }
}
