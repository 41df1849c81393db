//! Driver calls that one step has made and its guard has yet to hear of.
//!
//! A framework launches kernels between its allocations, which drives the guard's code and figures
//! out of the processor's caches, and the guard returns the favour. So where one step alone judges
//! a thread, its calls are only noted here, and judged in a batch. A block that comes and goes
//! within a batch never enters the ledger.
//!
//! The process has one backlog, which keeps the order of events: whoever reads or changes the
//! driver's blocks in any other way calls [`settle`] first, and whoever tells a guard anything else
//! calls [`settle_for`]. Hold no lock across either.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::books::{self, Entry};
use super::core::{Core, Hearing};
use crate::engine::{Address, Block, Claim, StepId};
use crate::sync::Lock;

/// This bounds the backlog's memory, and how long another thread can wait for it.
const MOST_BLOCKS: usize = 1024;

static BACKLOG: Lock<Backlog> = Lock::new(Backlog {
    owner: None,
    blocks: Vec::new(),
    frees: Vec::new(),
    live: FxHashMap::with_hasher(FxBuildHasher),
});

/// The number of the owner's guard, or zero once all its blocks are in the ledger.
static OWNER: AtomicU64 = AtomicU64::new(0);

/// A position in [`Backlog::blocks`].
type Index = u16;

struct Backlog {
    owner: Option<(Arc<Core>, StepId)>,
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
#[inline]
pub(super) fn allocated(guard: &Arc<Core>, step: StepId, address: u64, block: Block) {
    let backlog = &mut *BACKLOG.lock();
    if !backlog.is_of(guard, step) || backlog.blocks.len() == MOST_BLOCKS {
        backlog.hand_to(guard, step);
    }
    let index = backlog.blocks.len() as Index;
    backlog.blocks.push((address, block));
    if let Some(stale) = backlog.live.insert(address, index) {
        backlog.free(stale);
    }
}

/// Notes a free, if the block is in the backlog of `step`.
#[inline]
pub(super) fn freed(guard: &Core, step: StepId, address: u64) -> Option<Block> {
    let backlog = &mut *BACKLOG.lock();
    if !backlog.is_of(guard, step) {
        return None;
    }
    let index = backlog.live.remove(&address)?;
    backlog.free(index);
    Some(backlog.blocks[usize::from(index)].1)
}

/// Takes back the newest free, if that was of `address` and no guard has heard of it.
#[cold]
pub(super) fn take_back_free(address: u64) -> bool {
    let Backlog {
        blocks,
        frees,
        live,
        ..
    } = &mut *BACKLOG.lock();
    let free = frees.pop_if(|free| blocks[usize::from(free.block)].0 == address);
    free.map(|free| live.insert(address, free.block)).is_some()
}

#[inline]
pub(super) fn settle() {
    if OWNER.load(Acquire) != 0 {
        settle_now();
    }
}

#[inline]
pub(super) fn settle_for(guard: &Core) {
    if OWNER.load(Acquire) == guard.id.0 {
        settle_now();
    }
}

#[inline(never)]
fn settle_now() {
    BACKLOG.lock().settle();
}

impl Backlog {
    #[inline]
    fn is_of(&self, guard: &Core, step: StepId) -> bool {
        let is_it = |(owner, its): &(Arc<Core>, _)| std::ptr::eq(&**owner, guard) && *its == step;
        self.owner.as_ref().is_some_and(is_it)
    }

    #[inline]
    fn free(&mut self, block: Index) {
        let after = (self.blocks.len() - 1) as Index;
        self.frees.push(Free { block, after });
    }

    #[cold]
    fn hand_to(&mut self, guard: &Arc<Core>, step: StepId) {
        self.settle();
        self.owner = Some((guard.clone(), step));
        OWNER.store(guard.id.0, Release);
    }

    fn settle(&mut self) {
        let Some((guard, step)) = self.owner.take() else {
            return;
        };
        let stale = self.take_stale();
        let claims = self.judge(&guard, step, stale);
        self.book(&guard, &claims);
        self.blocks.clear();
        self.frees.clear();
        self.live.clear();
        OWNER.store(0, Release);
    }

    /// The ledger's blocks whose free went unseen, each with the block that took its address.
    fn take_stale(&self) -> Vec<(usize, Box<Entry>)> {
        let mut ledger = books::driver_shard().lock();
        let blocks = self.blocks.iter().enumerate();
        blocks
            .filter_map(|(index, &(at, _))| Some((index, ledger.remove(Address::of_driver(at))?)))
            .collect()
    }

    /// Tells the guard of every event, in order. Returns each block's claim.
    fn judge(
        &mut self,
        guard: &Core,
        step: StepId,
        stale: Vec<(usize, Box<Entry>)>,
    ) -> Vec<Option<Claim>> {
        let mut state = guard.state.lock();
        let mut claims = Vec::with_capacity(self.blocks.len());
        let (mut frees, mut stale) = (self.frees.iter().peekable(), stale.iter().peekable());
        for index in 0..self.blocks.len() {
            let (_, block) = &mut self.blocks[index];
            let hearing = state.hear(step, block, None);
            block.marks.allowed = matches!(hearing, Some(Hearing::Allowed(_)));
            claims.push(hearing.and_then(Hearing::claim));
            if let Some((_, entry)) = stale.next_if(|(successor, _)| *successor == index) {
                drop(state);
                entry.release(std::iter::empty());
                state = guard.state.lock();
            }
            while let Some(free) = frees.next_if(|free| usize::from(free.after) == index) {
                let freed = usize::from(free.block);
                if let (Some(judge), Some(claim)) = (&mut state.judge, claims[freed]) {
                    judge.free(&self.blocks[freed].1, claim, Some(step));
                }
            }
        }
        claims
    }

    /// Enters the blocks that are still live in the ledger.
    fn book(&self, guard: &Arc<Core>, claims: &[Option<Claim>]) {
        let mut ledger = books::driver_shard().lock();
        for (&at, &index) in &self.live {
            let mut entry = Box::new(Entry::new(self.blocks[usize::from(index)].1));
            let claim = claims[usize::from(index)];
            entry
                .claims
                .extend(claim.map(|claim| (guard.clone(), claim)));
            ledger.insert(Address::of_driver(at), entry);
        }
    }
}

#[cfg(test)]
mod tests;
