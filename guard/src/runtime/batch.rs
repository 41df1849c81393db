//! Driver calls that one step has made and its guard has yet to be told of.
//!
//! A framework launches kernels between its allocations, which drives the guard's code and figures
//! out of the processor's caches, and the guard does the same to the framework. So where one step
//! alone judges a thread, its calls are only noted here, and judged together later. A block that
//! comes and goes within a batch never enters the table of live blocks.
//!
//! The process has one batch. Locking a guard or the live blocks calls [`flush`] first, so no other
//! code sees that events have waited.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::guard::{LiveGuard, Treatment};
use super::live_blocks::{self, Entry};
use crate::engine::push_in_place;
use crate::model::{Address, Block, StepId};
use crate::session::LiveBlock;
use crate::sys::lock::Lock;

/// This bounds the batch's memory, and how long another thread can wait for it.
pub(crate) const MOST_BLOCKS: usize = 1024;

/// The batch, and whether it has anything to flush.
static BATCH: (Lock<Batch>, AtomicBool) = (
    Lock::new(Batch {
        owner: None,
        blocks: Vec::new(),
        frees: Vec::new(),
        live: FxHashMap::with_hasher(FxBuildHasher),
    }),
    AtomicBool::new(false),
);

thread_local! {
    /// The block of the thread's newest free in the batch, with its address, in case that call fails.
    static LAST_FREED: Cell<Option<(u64, Block)>> = const { Cell::new(None) };
}

/// A position in [`Batch::blocks`].
type Index = u16;

struct Batch {
    owner: Option<(Arc<LiveGuard>, StepId)>,
    /// With their addresses, in the order of their allocation.
    blocks: Vec<(u64, Block)>,
    frees: Vec<Free>,
    live: FxHashMap<u64, Index>,
}

struct Free {
    block: Index,
    /// The newest block at the time.
    after: Index,
}

/// Notes a block of the driver's, which `step` alone judges.
#[inline(always)]
pub(super) fn allocated(
    guard: &Arc<LiveGuard>,
    step: StepId,
    address: u64,
    block: impl FnOnce() -> Block,
) {
    let batch = &mut *BATCH.0.lock();
    if !batch.is_of(guard, step) || batch.blocks.len() == MOST_BLOCKS {
        batch.flush();
        batch.owner = Some((guard.clone(), step));
        BATCH.1.store(true, Release);
    }
    let index = batch.blocks.len() as Index;
    batch.blocks.push((address, block()));
    if let Some(stale) = batch.live.insert(address, index) {
        batch.free(stale);
    }
}

/// Notes a free, if the block is in the batch of `step`.
#[inline(always)]
pub(super) fn freed(guard: &LiveGuard, step: StepId, address: u64) -> Option<()> {
    let batch = &mut *BATCH.0.lock();
    let index = batch
        .is_of(guard, step)
        .then(|| batch.live.remove(&address))??;
    batch.free(index);
    let freed = &batch.blocks[usize::from(index)];
    LAST_FREED.try_with(|it| it.set(Some(*freed))).ok()
}

/// Takes back the thread's newest free. If that is too late, this returns its block and the address.
#[cold]
pub(super) fn take_back_free() -> Option<(u64, Block)> {
    let (address, block) = LAST_FREED.take()?;
    let batch = &mut *BATCH.0.lock();
    let is_it = |free: &mut Free| batch.blocks[usize::from(free.block)].0 == address;
    let Some(free) = batch.frees.pop_if(is_it) else {
        return Some((address, block));
    };
    batch.live.insert(address, free.block);
    None
}

/// Judges the calls that have waited. Hold no guard's lock, and none of the live blocks'.
#[inline]
pub(crate) fn flush() {
    if BATCH.1.load(Acquire) {
        BATCH.0.lock().flush();
    }
}

#[cfg(test)]
pub(crate) fn len() -> usize {
    BATCH.0.lock().blocks.len()
}

impl Batch {
    #[inline]
    fn is_of(&self, guard: &LiveGuard, step: StepId) -> bool {
        let is_it = |(owner, its): &(Arc<_>, _)| std::ptr::eq(&**owner, guard) && *its == step;
        self.owner.as_ref().is_some_and(is_it)
    }

    #[inline]
    fn free(&mut self, block: Index) {
        let after = (self.blocks.len() - 1) as Index;
        self.frees.push(Free { block, after });
    }

    #[cold]
    fn flush(&mut self) {
        let Some((guard, step)) = self.owner.take() else {
            return;
        };
        let mut treatments = self.judge(&guard, step);
        let mut table = live_blocks::lock_for_batch();
        for (at, index) in self.live.drain() {
            let mut entry = Box::new(LiveBlock::new(self.blocks[usize::from(index)].1));
            if let Some(treatment) = treatments[usize::from(index)].take() {
                treatment.note(&guard, &mut entry);
            }
            table.insert(Address::of_driver(at), entry);
        }
        self.blocks.clear();
        self.frees.clear();
        BATCH.1.store(false, Release);
    }

    /// The older blocks whose free went unseen, each with the block that took its address, newest first.
    fn take_stale(&self) -> Vec<(usize, Entry)> {
        let mut table = live_blocks::lock_for_batch();
        let mut stale = Vec::new();
        if !table.is_empty() {
            for (index, &(at, _)) in self.blocks.iter().enumerate() {
                stale.extend(table.remove(&Address::of_driver(at)).map(|it| (index, it)));
            }
        }
        stale.reverse();
        stale
    }

    /// Tells the guard of every event, in order. Returns what it made of each block.
    fn judge(&mut self, guard: &LiveGuard, step: StepId) -> Vec<Option<Treatment>> {
        let mut stale = self.take_stale();
        let mut state = guard.state.lock();
        let mut treatments = Vec::with_capacity(self.blocks.len());
        let mut frees = &self.frees[..];
        for index in 0..self.blocks.len() {
            let block = &self.blocks[index].1;
            push_in_place(&mut treatments, || state.allocate(step, block, None, None));
            if let Some((_, entry)) = stale.pop_if(|(successor, _)| *successor == index) {
                drop(state);
                entry.free(std::iter::empty());
                state = guard.state.lock();
            }
            while let [free, later @ ..] = frees
                && usize::from(free.after) == index
            {
                frees = later;
                let freed = usize::from(free.block);
                let block = &self.blocks[freed].1;
                match (&mut state.cell.session, &treatments[freed]) {
                    (Some(session), Some(Treatment::Counted(key))) => {
                        session.judge.free(block, *key, Some(step))
                    }
                    (Some(session), Some(Treatment::Allowed(exemption))) => {
                        session.release(exemption, block.place, block.size)
                    }
                    _ => {}
                }
            }
        }
        treatments
    }
}
