//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! it neither unwinds, prints nor looks up symbols.

use std::sync::atomic::Ordering::Relaxed;

use super::blocks::{Address, Entry, Table};
use crate::model::{Block, Epoch, Memory, Place, Provenance, Size, StackId, StepId};
use crate::runtime::guard::{State, unmarked};
use crate::runtime::process::{self, fork, recording, remainders};
use crate::runtime::thread::attribution::{self, Judging};
use crate::runtime::thread::strays;
use crate::session::LiveBlock;
use crate::stack;
use crate::sys::lock::Tracking;

/// A block as its source saw it.
#[derive(Clone, Copy)]
pub(crate) struct NewBlock<'a> {
    /// Its stack is `StackId::NONE` unless the source has captured it already.
    pub block: Block,
    pub address: Address<'a>,
    pub label: Option<&'a str>,
    /// Whether it was seen as a call of the driver. A guard that watches the counters is not told of those.
    pub is_driver_call: bool,
}

impl NewBlock<'_> {
    #[inline]
    pub fn new(place: Place, address: u64, size: Size) -> Self {
        Self {
            block: Block::new(place, size, StackId::NONE),
            address: Address::of(place, address),
            label: None,
            is_driver_call: false,
        }
    }
}

/// Runs `work` with tracking off, and keeps a panic of the guard's own from unwinding.
#[inline(always)]
fn contained<R>(work: impl FnOnce() -> R) -> Option<R> {
    let _untracked = Tracking::Off.limit();
    process::catch_own_panic(work)
}

/// Tells the guards that judge the thread of a block, and adds it to the live blocks.
#[inline(always)]
pub(crate) fn allocated(new: &NewBlock) {
    if Tracking::current() == Tracking::All && !process::is_off() {
        fork::watch();
        contained(
            #[inline(always)]
            || add(new),
        );
    }
}

/// The same for a caller that catches the guard's panics itself.
#[inline(always)]
pub(crate) fn allocated_uncontained(new: &NewBlock) {
    if !process::is_off() {
        let _untracked = Tracking::Off.limit();
        add(new);
    }
}

/// The same, with tracking off already.
#[inline(always)]
pub(super) fn add(new: &NewBlock) {
    let mut entry = LiveBlock::new(new.block, process::epoch());
    if new.block.marks.unpooled {
        remainders::note_unpooled(&entry.block, 1);
    }
    // A closure that borrowed the new block would keep it in memory, and its copy from there stalls the processor.
    let (origin, is_driver_call) = ((new.address.value, new.label), new.is_driver_call);
    attribution::with(
        #[inline(always)]
        |judging| count(&mut entry, origin, is_driver_call, judging),
    );
    // The free of a block that had the address went unseen.
    if let Some(stale) = new.address.insert(entry) {
        free_outside_steps(&stale);
    }
}

#[inline(always)]
fn count(
    entry: &mut Entry,
    (address, label): (u64, Option<&str>),
    is_driver_call: bool,
    judging: &[Judging],
) {
    let (block, is_judged) = (&mut entry.block, !judging.is_empty());
    // Blocks off the heap get a stack outside steps too, to explain an out-of-memory error.
    let may_be_shown = || block.place.memory != Memory::Heap && process::newest_guard().0 > 0;
    if block.stack == StackId::NONE && (is_judged || may_be_shown()) {
        block.stack = stack::capture();
    }
    if !is_judged {
        block.marks.stray = strays::allocated(block);
    }
    if let Some(guard) = unmarked::guard() {
        guard.feed().before_allocating(block);
    }
    let mut recording = recording::lock();
    let mut late = Vec::new();
    for &(mut it @ Judging { guard, other, .. }) in judging {
        if is_driver_call && !guard.watches_driver_calls.load(Relaxed) {
            continue;
        }
        let State { cell, steps, .. } = &mut *guard.state.lock();
        // Another thread's step may have ended while the stack was taken.
        if other.is_some() && guard.judges_between && steps.get(it.step).is_none() {
            it.step = StepId::BETWEEN;
            late.push(guard.id);
        }
        let Some(exemption) = it.exemption(steps) else {
            continue;
        };
        let worker = other.map(|other| other.worker());
        let (exemption, provenance) = (exemption.as_ref(), Provenance { worker, label });
        if let Some(claim) = cell.allocate(it.step, &entry.block, exemption, provenance) {
            entry.add(guard, claim);
        }
    }
    recording.add(|trace| {
        let origin = |id| {
            let Judging { step, other, .. } = judging.iter().find(|it| it.guard.id == id)?;
            let step = if late.contains(&id) {
                StepId::BETWEEN
            } else {
                *step
            };
            Some((step, other.map(|other| other.worker())))
        };
        trace.allocated((address, label), entry, origin)
    });
    recording.unlock_and_spill();
}

/// Records a free, and says whether the block was known.
#[inline]
pub(crate) fn freed(address: Address) -> bool {
    let mut freeing = Freeing::NONE;
    let is_known = freeing.begin(address);
    freeing.end(true);
    is_known
}

/// Holds a block while a call that may fail frees it. The block has to leave the live blocks before
/// the call, which can give its address to another thread.
pub(crate) struct Freeing<'a>(Option<Address<'a>>, Option<Entry>);

impl<'a> Freeing<'a> {
    pub const NONE: Self = Self(None, None);

    /// Takes the block at an address, and says whether there is one.
    #[inline(always)]
    pub fn begin(&mut self, address: Address<'a>) -> bool {
        if Tracking::current() != Tracking::Off && !process::is_off() {
            self.0 = Some(address);
            // Nothing is there. Code to drop it would have the entry copied, which stalls the processor.
            std::mem::forget(std::mem::replace(&mut self.1, address.remove()));
        }
        self.1.is_some()
    }

    /// Records the free, or puts the block back if the call failed. Says whether it held a block.
    #[inline(never)]
    pub fn end(&mut self, has_succeeded: bool) -> bool {
        let (Some(address), Some(entry)) = (self.0, &self.1) else {
            return false;
        };
        let _untracked = Tracking::Off.limit();
        if has_succeeded {
            process::catch_own_panic(
                #[inline(always)]
                || {
                    attribution::with(
                        #[inline(always)]
                        |during| free(entry, during),
                    )
                },
            );
            self.1 = None;
        } else {
            self.1.take().map(|entry| address.insert(entry));
        }
        true
    }
}

/// Ends the live blocks of a source that will report no more, but for those that `stays` picks.
pub(crate) fn forget(table: &Table, stays: impl Fn(u64) -> bool) {
    let _untracked = Tracking::Off.limit();
    for address in table.addresses().into_iter().filter(|&it| !stays(it)) {
        table.address(address).remove().inspect(free_outside_steps);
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
    let block = LiveBlock::new(Block::new(place, size, StackId::NONE), Epoch(0));
    attribution::with(|during| free(&block, during));
}

#[cold]
fn free_outside_steps(live: &Entry) {
    free(live, &[]);
}

#[inline(always)]
fn free(live: &Entry, during: &[Judging]) {
    let during = during.iter().map(|it| (it.guard, it.step));
    let mut recording = recording::lock();
    recording.add(|trace| trace.freed(live, during.clone()));
    live.free(during);
    recording.unlock_and_spill();
    if live.block.marks.stray {
        strays::freed(&live.block);
    }
    if live.block.marks.unpooled {
        remainders::note_unpooled(&live.block, -1);
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    use super::*;

    /// Tests that change what every guard reports take turns.
    pub fn alone() -> MutexGuard<'static, ()> {
        static TURNS: Mutex<()> = Mutex::new(());
        TURNS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[test]
    fn a_panic_of_the_guards_own_does_not_unwind_and_is_noted() {
        let _alone = alone();
        assert_eq!(contained(|| panic!("a fault")), None::<()>);
        assert!(process::has_lost_an_event());
        assert_eq!(Tracking::current(), Tracking::All);
    }
}
