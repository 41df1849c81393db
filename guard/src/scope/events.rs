//! Where the sources report. This runs inside the global allocator and the driver's callbacks, so
//! it neither unwinds, prints nor looks up symbols.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::audience::{self, Audience};
use super::books::{Entry, shard};
use super::core::{self, Core, Hearing};
use super::{backlog, journal};
use crate::engine::{Address, Block, Marks, Space, StackId, StepId};
use crate::sync::Sight;
use crate::{Memory, Place, Size, Watch, stack};

/// The source that saw an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Driver,
    Heap,
    Allocator,
}

/// Set when the environment has switched guards off.
static DORMANT: AtomicBool = AtomicBool::new(false);

pub(super) fn fall_dormant() {
    if !DORMANT.load(Relaxed) {
        DORMANT.store(true, Relaxed);
    }
}

#[inline]
pub(crate) fn allocated(via: Via, place: Place, address: u64, size: Size, marks: Marks) {
    if Sight::current() != Sight::Everything || DORMANT.load(Relaxed) {
        return;
    }
    let _blind = Sight::Nothing.limit();
    // These get a stack outside steps too, to explain an out-of-memory error.
    let stack = match place.memory != Memory::Heap && core::newest().0 > 0 {
        true => stack::capture(),
        false => StackId::NONE,
    };
    let block = Block {
        place,
        size,
        stack,
        marks,
        epoch: core::epoch(),
    };
    let defer = |guard: &_, step| {
        backlog::allocated(guard, step, address, block);
        Some(())
    };
    if via != Via::Driver || in_backlog(defer).is_none() {
        book(via, address, block);
    }
}

/// Runs `work` if the thread's driver calls may wait in the backlog. A trace needs them at once.
#[inline]
fn in_backlog<R>(work: impl FnOnce(&Arc<Core>, StepId) -> Option<R>) -> Option<R> {
    audience::with_only_step(|guard, step| {
        let may_wait = guard.settings.watch != Watch::Counters && !journal::is_open();
        may_wait.then(|| work(guard, step))?
    })
}

/// Puts a block on the books at once.
#[inline(never)]
fn book(via: Via, address: u64, block: Block) {
    let address = Address::of(block.place, address);
    if address.space == Space::Driver {
        backlog::settle();
    }
    // Built in place, for the reason that `push_in_place` gives.
    let mut entry = Box::write(Box::new_uninit(), Entry::new(block));
    audience::with(|audience| announce(&mut entry, via, address.value, audience));
    let stale = shard(address).lock().insert(address, entry);
    if let Some(stale) = stale {
        release(&stale, Audience::default());
    }
}

/// Tells the guards of a new block, and gives it their claims.
#[inline]
fn announce(entry: &mut Entry, via: Via, address: u64, audience: Audience) {
    let Entry { block, claims, .. } = entry;
    match (audience.is_empty(), block.stack == StackId::NONE) {
        (false, true) => block.stack = stack::capture(),
        (true, false) => audience::note_unjudged(block),
        _ => {}
    }
    let mut turn = turn(audience);
    let mut excused = Vec::new();
    for (guard, step, visitor) in audience.visits() {
        if via == Via::Driver && guard.settings.watch == Watch::Counters {
            continue;
        }
        let hearing = guard.state.lock().hear(step, block, visitor);
        match hearing {
            Some(Hearing::Claimed(claim)) => claims.push((guard.clone(), claim)),
            Some(Hearing::Allowed(reason)) => excused.push((guard.id, reason)),
            None => {}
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
pub(crate) struct Freeing(Address, Taken);

enum Taken {
    FromLedger(Box<Entry>),
    /// Its free is noted already.
    FromBacklog(Block),
}

impl Freeing {
    #[inline]
    pub fn begin(address: Address) -> Option<Self> {
        if Sight::current() == Sight::Nothing || DORMANT.load(Relaxed) {
            return None;
        }
        if address.space == Space::Driver {
            let _blind = Sight::Nothing.limit();
            let noted = in_backlog(|guard, step| backlog::freed(guard, step, address.value));
            if let Some(block) = noted {
                return Some(Self(address, Taken::FromBacklog(block)));
            }
            backlog::settle();
        }
        let entry = shard(address).lock().remove(address)?;
        Some(Self(address, Taken::FromLedger(entry)))
    }

    /// Records the free, or puts the block back if the call failed.
    #[inline]
    pub fn end(self, freed: bool) {
        if !(freed && matches!(self.1, Taken::FromBacklog(_))) {
            self.conclude(freed);
        }
    }

    #[inline(never)]
    fn conclude(self, freed: bool) {
        let _blind = Sight::Nothing.limit();
        let Self(address, taken) = self;
        match taken {
            Taken::FromLedger(entry) if freed => {
                audience::with(|audience| release(&entry, audience));
            }
            Taken::FromLedger(entry) => drop(shard(address).lock().insert(address, entry)),
            Taken::FromBacklog(_) if backlog::take_back_free(address.value) => {}
            // Another thread has had the guard hear of the free, so the block comes back as what remains.
            Taken::FromBacklog(mut block) => {
                block.marks.shrunk = true;
                book(Via::Driver, address.value, block);
            }
        }
    }
}

/// Records the free of a block from before the watch, if a step wants to know its size.
#[cold]
pub(crate) fn freed_unknown(identify: impl Fn() -> Option<(Place, Size)>) {
    let _blind = Sight::Nothing.limit();
    audience::with(|audience| {
        if let Some((place, size)) = (!audience.is_empty()).then(&identify).flatten() {
            release(&Entry::from_before(place, size), audience);
        }
    });
}

#[inline]
fn release(entry: &Entry, audience: Audience) {
    let mut turn = turn(audience);
    turn.freed(entry, audience);
    entry.release(audience.steps());
}

/// Makes the next event the newest that the guards and the trace have heard of.
#[inline]
fn turn(audience: Audience) -> journal::Turn {
    audience
        .steps()
        .for_each(|(guard, _)| backlog::settle_for(guard));
    journal::turn()
}
