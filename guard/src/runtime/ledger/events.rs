//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! it neither unwinds, prints nor looks up symbols.

use super::backlog;
use super::blocks::{Address, Table};
use super::counting::{count, free, free_outside_steps, insert};
pub(crate) use super::freeing::Freeing;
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
    insert(new.address, entry);
}

/// Records a free, and says whether the block was known.
#[inline]
pub(crate) fn freed(address: Address) -> bool {
    let mut freeing = Freeing::NONE;
    let is_known = begin_free(&mut freeing, address);
    freeing.end(true);
    is_known
}

/// Takes the block at an address into `freeing`, and says whether there is one.
#[inline(always)]
pub(crate) fn begin_free<'a>(freeing: &mut Freeing<'a>, address: Address<'a>) -> bool {
    if Tracking::current() == Tracking::Off || process::is_off() {
        return freeing.holds_a_block();
    }
    backlog::close();
    freeing.take(address)
}

/// Moves a live block to another address, since its own is about to name something else.
#[cold]
pub(crate) fn moved(from: Address, to: Address) {
    let _untracked = Tracking::Off.limit();
    if let Some(entry) = from.remove() {
        insert(to, entry);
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
