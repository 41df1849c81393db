//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! it neither unwinds, prints nor looks up symbols.

use super::backlog;
use super::blocks::{Address, Entry, Table};
use super::counting::{count, free, free_outside_steps};
use crate::model::{Block, Epoch, Place, Size, StackId};
use crate::runtime::guard::unmarked::take_launch;
use crate::runtime::process::{self, fork, remainders};
use crate::runtime::thread::attribution;
use crate::session::LiveBlock;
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
        backlog::close();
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
        backlog::close();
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
        |judging| count(&mut entry, origin, is_driver_call, take_launch, judging),
    );
    // The free of a block that had the address went unseen.
    if let Some(stale) = new.address.insert(entry) {
        free_outside_steps(&stale);
    }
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
            backlog::close();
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
pub(crate) fn forget<const SHARDS: usize>(table: &Table<SHARDS>, stays: impl Fn(u64) -> bool) {
    backlog::close();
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
    backlog::close();
    let _untracked = Tracking::Off.limit();
    let block = LiveBlock::new(Block::new(place, size, StackId::NONE), Epoch(0));
    attribution::with(|during| free(&block, during));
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
