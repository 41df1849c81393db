//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! except for [`admit`] it neither unwinds, prints nor looks up symbols.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use super::audience::{self, Audience};
use super::core::{self, Core, State};
use super::journal;
use crate::engine::{Address, Block, Entry, Epoch, Ledger, Marks, StackId};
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
    // These bits are neither the lowest nor the highest, which the shard's own table goes by.
    &LEDGER[(rustc_hash::FxBuildHasher.hash_one(address) >> 16) as usize % SHARDS].0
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
    let mut audience = Audience::default();
    audience.fill();
    let epoch = core::epoch();
    // Device blocks get a stack outside steps too, to explain an out-of-memory error.
    let explains =
        !audience.steps.is_empty() || (place.memory != Memory::Heap && core::newest().0 > 0);
    let stack = if explains {
        stack::capture()
    } else {
        StackId::NONE
    };
    let mut entry = Entry {
        block: Block {
            place,
            size,
            stack,
            marks,
            epoch,
        },
        claims: SmallVec::new(),
        number: None,
    };
    let Entry { block, claims, .. } = &mut entry;
    if audience.steps.is_empty() && explains {
        audience::note_unjudged(block);
    }
    let mut excused = SmallVec::<[_; 1]>::new();
    let mut workers = SmallVec::<[_; 1]>::new();
    let mut turn = journal::turn();
    for (guard, step, visitor) in audience.drain() {
        if via == Via::Driver && guard.settings.watch == Watch::Counters {
            continue;
        }
        let mut state = guard.state.lock();
        let State {
            judge: Some(judge),
            open,
            ..
        } = &mut *state
        else {
            continue;
        };
        let Some(open) = open.iter().find(|open| open.step == step) else {
            continue;
        };
        let worker = visitor.map(|visitor| &visitor.worker);
        if let Some(reason) = open.exemption(visitor) {
            judge.allow(reason, block);
            excused.push((guard.id, reason.clone()));
        } else if let Some(claim) = judge.allocate(step, block, worker) {
            drop(state);
            if let Some(worker) = worker {
                workers.push((guard.id, worker));
            }
            claims.push((guard, claim));
        }
    }
    block.marks.allowed = !excused.is_empty();

    turn.allocated(address, &mut entry, &excused, &workers);
    drop(turn);
    let address = Address::of(place, address);
    let stale = shard(address).lock().insert(address, entry);
    if let Some(stale) = stale {
        release(&stale, &Audience::default());
    }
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
pub(crate) struct Freeing(Address, Entry<Arc<Core>>);

impl Freeing {
    #[inline]
    pub fn begin(address: Address) -> Option<Self> {
        if Sight::current() == Sight::Nothing || DORMANT.load(Relaxed) {
            return None;
        }
        shard(address)
            .lock()
            .remove(address)
            .map(|entry| Self(address, entry))
    }

    /// Records the free, or puts the block back if the call failed.
    #[inline]
    pub fn end(self, freed: bool) {
        let _blind = Sight::Nothing.limit();
        let Self(address, entry) = self;
        if freed {
            let mut audience = Audience::default();
            audience.fill();
            release(&entry, &audience);
        } else {
            shard(address).lock().insert(address, entry);
        }
    }
}

/// Records the free of a block from before the watch, if a step wants to know its size.
#[cold]
pub(crate) fn freed_unknown(identify: impl FnOnce() -> Option<(Place, Size)>) {
    let _blind = Sight::Nothing.limit();
    let audience = Audience::of_this_thread();
    if let Some((place, size)) = (!audience.steps.is_empty()).then(identify).flatten() {
        let block = Block {
            place,
            size,
            stack: StackId::NONE,
            marks: Marks::default(),
            epoch: Epoch(0),
        };
        release(
            &Entry {
                number: None,
                block,
                claims: SmallVec::new(),
            },
            &audience,
        );
    }
}

#[inline]
fn release(entry: &Entry<Arc<Core>>, audience: &Audience) {
    let mut turn = journal::turn();
    turn.freed(entry, audience);
    entry.release(&audience.steps);
}

/// Panics if a guard that panics would fail this allocation.
#[inline(never)]
pub(crate) fn admit(place: Place, size: Size) {
    if Sight::current() != Sight::Everything || std::thread::panicking() {
        return;
    }
    for (guard, step, visitor) in Audience::of_this_thread().drain() {
        let panics = guard.settings.on_violation == OnViolation::Panic;
        if !panics || !guard.settings.rules.forbids(place, size) {
            continue;
        }
        let blind = Sight::Nothing.limit();
        let block = Block {
            place,
            size,
            stack: stack::capture(),
            marks: Marks::default(),
            epoch: core::epoch(),
        };
        let mut turn = journal::turn();
        let mut state = guard.state.lock();
        let judged = state
            .open(step)
            .is_some_and(|open| open.exemption(visitor).is_none());
        let finding = state
            .judge
            .as_mut()
            .filter(|_| judged)
            .and_then(|judge| judge.refuse(step, &block));
        if finding.is_some() {
            turn.refusing(&guard, step, &block);
        }
        drop(state);
        drop(turn);
        drop(blind);
        if let Some(finding) = finding {
            guard.refuse(finding, visitor.is_some());
        }
    }
}
