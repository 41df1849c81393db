//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! except for [`admit`] it neither unwinds, prints nor looks up symbols.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use super::audience::{self, Audience};
use super::core::{self, Core, State};
use super::journal;
use crate::engine::{Address, Block, Entry, Finding, Ledger, Marks, Space, StackId, StepId};
use crate::sync::{Lock, Sight};
use crate::{Memory, OnViolation, Place, Size, Watch, stack};

/// The source that saw an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Driver,
    Heap,
    Allocator,
}

/// Part of the ledger, on a cache line of its own so that threads do not slow each other.
#[repr(align(128))]
struct Shard(Lock<Ledger<Arc<Core>>>);

const SHARDS: usize = 512;

static LEDGER: [Shard; SHARDS] = [const { Shard(Lock::new(Ledger::new())) }; SHARDS];

/// Set when the environment has switched guards off.
static DORMANT: AtomicBool = AtomicBool::new(false);

pub(super) fn fall_dormant() {
    if !DORMANT.load(Relaxed) {
        DORMANT.store(true, Relaxed);
    }
}

#[inline]
fn shard(address: Address) -> &'static Lock<Ledger<Arc<Core>>> {
    let index = match address.space {
        // Driver calls are too slow to contend for long, and one table stays in the cache.
        Space::Driver => 0,
        // These bits are neither the lowest nor the highest, which the shard's own table goes by.
        _ => (rustc_hash::FxBuildHasher.hash_one(address) >> 16) as usize % SHARDS,
    };
    &LEDGER[index].0
}

/// Visits every live block, with the sources blinded.
pub(super) fn each_block(mut visit: impl FnMut(Address, &Block)) {
    LEDGER.iter().for_each(|shard| {
        shard
            .0
            .lock()
            .blocks()
            .for_each(|(address, block)| visit(address, block))
    });
}

#[inline(never)]
pub(crate) fn allocated(via: Via, place: Place, address: u64, size: Size, marks: Marks) {
    if Sight::current() != Sight::Everything || DORMANT.load(Relaxed) {
        return;
    }
    let _blind = Sight::Nothing.limit();
    let block = Block {
        place,
        size,
        stack: StackId::NONE,
        marks,
        epoch: core::epoch(),
    };
    let mut entry = Box::write(Box::new_uninit(), Entry::new(block));
    audience::with(|audience| announce(&mut entry, via, address, audience));
    let address = Address::of(place, address);
    let stale = shard(address).lock().insert(address, entry);
    if let Some(stale) = stale {
        release(&stale, Audience::default());
    }
}

/// Gives a new block its stack and its claims.
#[inline]
fn announce(entry: &mut Entry<Arc<Core>>, via: Via, address: u64, audience: Audience) {
    let Entry { block, claims, .. } = entry;
    let is_judged = !audience.is_empty();
    // Device blocks get a stack outside steps too, to explain an out-of-memory error.
    if is_judged || (block.place.memory != Memory::Heap && core::newest().0 > 0) {
        block.stack = stack::capture();
        if !is_judged {
            audience::note_unjudged(block);
        }
    }
    let mut turn = journal::turn();
    let mut excused = Vec::new();
    for (guard, step, visitor) in audience.visits() {
        if via == Via::Driver && guard.settings.watch == Watch::Counters {
            continue;
        }
        let State {
            judge: Some(judge),
            open,
            ..
        } = &mut *guard.state.lock()
        else {
            continue;
        };
        let Some(open) = open.iter().find(|open| open.step == step) else {
            continue;
        };
        if let Some(reason) = open.exemption(visitor) {
            judge.allow(reason, block);
            excused.push((guard.id, reason.clone()));
        } else if let Some(claim) = judge.allocate(step, block, visitor.map(|it| &it.worker)) {
            claims.push((guard.clone(), claim));
        }
    }
    block.marks.allowed = !excused.is_empty();
    turn.allocated(address, entry, &excused, audience);
}

/// Records a free, and says whether the block was on the books.
#[inline]
pub(crate) fn freed(address: Address) -> bool {
    Freeing::begin(address)
        .map(|freeing| freeing.end(true))
        .is_some()
}

/// A block that is off the books while a call that may fail frees it. It has to come off before
/// the call, which can give its address to another thread.
pub(crate) struct Freeing(Address, Box<Entry<Arc<Core>>>);

impl Freeing {
    #[inline]
    pub fn begin(address: Address) -> Option<Self> {
        if Sight::current() == Sight::Nothing || DORMANT.load(Relaxed) {
            return None;
        }
        let entry = shard(address).lock().remove(address)?;
        Some(Self(address, entry))
    }

    /// Records the free, or puts the block back if the call failed.
    #[inline]
    pub fn end(self, freed: bool) {
        let _blind = Sight::Nothing.limit();
        let Self(address, entry) = self;
        if freed {
            audience::with(|audience| release(&entry, audience));
        } else {
            shard(address).lock().insert(address, entry);
        }
    }
}

/// Records the free of a block from before the watch, if a step wants to know its size.
#[cold]
pub(crate) fn freed_unknown(identify: impl FnOnce() -> Option<(Place, Size)>) {
    let _blind = Sight::Nothing.limit();
    audience::with(|audience| {
        if let Some((place, size)) = (!audience.is_empty()).then(identify).flatten() {
            release(&Entry::from_before(place, size), audience);
        }
    });
}

#[inline]
fn release(entry: &Entry<Arc<Core>>, audience: Audience) {
    let mut turn = journal::turn();
    turn.freed(entry, audience);
    entry.release(audience.steps());
}

/// Panics if a guard that panics would fail this allocation.
#[inline(never)]
pub(crate) fn admit(place: Place, size: Size) {
    if Sight::current() != Sight::Everything || std::thread::panicking() {
        return;
    }
    let blind = Sight::Nothing.limit();
    let objectors: SmallVec<[_; 1]> = audience::with(|audience| {
        let objectors = audience.visits().filter(|&(guard, step, visitor)| {
            guard.settings.on_violation == OnViolation::Panic
                && guard.settings.rules.forbids(place, size)
                && (guard.state.lock().open(step))
                    .is_some_and(|open| open.exemption(visitor).is_none())
        });
        objectors
            .map(|(guard, step, visitor)| (guard.clone(), step, visitor.is_some()))
            .collect()
    });
    drop(blind);
    for (guard, step, on_worker) in objectors {
        if let Some(finding) = objection(&guard, step, place, size) {
            guard.refuse(finding, on_worker);
        }
    }
}

/// The finding that the allocation would be, unless the step is part of the warm-up.
fn objection(guard: &Core, step: StepId, place: Place, size: Size) -> Option<Finding> {
    let _blind = Sight::Nothing.limit();
    let block = Block {
        place,
        size,
        stack: stack::capture(),
        marks: Marks::default(),
        epoch: core::epoch(),
    };
    let mut turn = journal::turn();
    let finding = guard.state.lock().judge.as_mut()?.refuse(step, &block)?;
    turn.refusing(guard, step, &block);
    Some(finding)
}
