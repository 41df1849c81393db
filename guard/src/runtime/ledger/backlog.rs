//! The driver calls of one thread, listed as they come and recorded later.
//!
//! A framework launches kernels between its allocations, which drives the guard out of the processor's caches. So
//! while one thread does all the allocating, and one step judges it, each call only joins a list. That time is the
//! thread's *turn*. A block that comes and goes within it never enters the table of live blocks, so only one
//! that outlives the turn can show that the free of an earlier block at its address went unseen.
//!
//! Any thread closes the turn before it tells a guard of another block, reads the live blocks or the statistics, or
//! changes its scopes. So the guard hears of everything in its true order.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::blocks::DRIVER;
use super::credit::Credit;
use super::turn::{Allocation, Call, Owner, Slot, Turn};
use crate::config::keepers;
use crate::model::{Place, Size, StackId, Watch};
use crate::runtime::guard::{LiveGuard, unmarked};
use crate::runtime::process::{self, recording};
use crate::runtime::thread::attribution;
use crate::sys::lock::{Lock, Locked, Tracking};

/// Once this many calls are waiting, the next closes the turn.
const MOST_CALLS: usize = 8192;

/// With no marked loop, there is no turn until the program has been allocating for this many ticks. The steps of a
/// turn get their times and readings only at the next tick, which would distort a shorter run.
const LEAST_BUSY_TICKS: u64 = 25;

/// This stands for a turn's number while none is open.
const CLOSED: u64 = 0;

/// The number of the turn that is open. Every allocation reads it, so it has a cache line to itself.
#[repr(align(128))]
struct Open(AtomicU64);

static OPEN: Open = Open(AtomicU64::new(CLOSED));

struct List {
    /// The turn whose calls it takes.
    number: u64,
    calls: Vec<Call>,
    slots: FxHashMap<u64, Slot>,
}

static LIST: Lock<List> = Lock::new(List {
    number: CLOSED,
    calls: Vec::new(),
    slots: FxHashMap::with_hasher(FxBuildHasher),
});

/// Whether the last call in the list is a free that has yet to return, and so may still fail. Whoever clears this
/// answers for that call: the freeing thread as it returns, or a thread that closes the turn before then.
static IS_FREEING: AtomicBool = AtomicBool::new(false);

/// Its lock comes before the list's, and is held while calls are recorded.
static TURN: Lock<Turn> = Lock::new(Turn::new());

struct Caller {
    /// Its latest turn. Before its first, this is a number that no turn has.
    number: Cell<u64>,
    credit: Credit,
    /// Whether it is inside a free that it has listed.
    is_freeing: Cell<bool>,
}

thread_local! {
    static CALLER: Caller = const {
        Caller { number: Cell::new(u64::MAX), credit: Credit::new(), is_freeing: Cell::new(false) }
    };
}

/// Unlike a key's other methods, `try_with` inlines.
#[inline(always)]
fn caller(work: impl FnOnce(&Caller) -> bool) -> bool {
    CALLER.try_with(work) == Ok(true)
}

/// Whether the calling thread has the turn.
#[inline(always)]
pub(crate) fn is_own() -> bool {
    caller(|it| it.number.get() == OPEN.0.load(Relaxed))
}

/// Counts an allocation outside a turn, and says whether the thread may now have one.
#[inline(always)]
pub(crate) fn is_due() -> bool {
    caller(|it| it.credit.earn_outside_a_turn())
}

/// Gives the calling thread a turn, if that suits both the guards and the source. Its blocks lie in `place`.
pub(crate) fn open(place: Place, suits_source: impl FnOnce() -> bool) {
    CALLER.with(|it| it.credit.pay_for_asking());
    let mut turn = TURN.lock();
    turn.number += 1;
    let number = turn.number;
    // `OPEN` is set before the conditions are read, so a thread that changes one of them will see it and close the turn.
    if turn.held.is_some() || (OPEN.0.compare_exchange(CLOSED, number, SeqCst, Relaxed)).is_err() {
        return;
    }
    let step = attribution::sole_step().filter(|(guard, _)| suits(guard) && suits_source());
    let Some((guard, step)) = step else {
        return OPEN.0.store(CLOSED, Release);
    };
    turn.owner = Some(Owner { guard, step, place });
    LIST.lock().number = number;
    CALLER.with(|it| {
        it.number.set(number);
        it.credit.pay_for_a_turn();
    });
}

/// Whether a guard's calls may wait. They may not while there is a trace, which has the time of each.
fn suits(guard: &LiveGuard) -> bool {
    // Steps that are found late would misdate the small blocks that keepers follow, and the ticker must be on time.
    let may_find_steps_late = |unmarked: &unmarked::Unmarked| {
        let is_busy = unmarked.is_ticking.load(SeqCst) || unmarked.is_stopped.load(SeqCst);
        let busy_ticks = || Some(guard.state.lock().unmarked.as_ref()?.finder.busy_ticks());
        !is_busy && !keepers::are_on() && busy_ticks() >= Some(LEAST_BUSY_TICKS)
    };
    guard.settings.watch == Watch::Auto
        && !recording::is_on()
        && unmarked::get().is_none_or(may_find_steps_late)
}

impl Caller {
    /// The list, if it takes another call of this thread's.
    #[inline(always)]
    fn list(&self) -> Option<Locked<'static, List>> {
        Some(LIST.lock()).filter(|it| it.number == self.number.get() && it.calls.len() < MOST_CALLS)
    }
}

impl List {
    #[inline(never)]
    fn new_slot(&mut self, address: u64) -> Slot {
        let slot = Slot(self.slots.len() as u32);
        self.slots.insert(address, slot);
        slot
    }

    /// `None` unless the block is among the live ones.
    #[inline(never)]
    fn slot_of_older(&mut self, address: u64) -> Option<Slot> {
        (DRIVER.address(address).is_live()).then(|| self.new_slot(address))
    }
}

/// Lists an allocation, if the thread still has the turn, and says so.
#[inline(always)]
pub(crate) fn allocated(address: u64, size: Size, stack: StackId) -> bool {
    caller(
        #[inline(always)]
        |caller| {
            let Some(mut list) = caller.list() else {
                return false;
            };
            let slot = list.slots.get(&address).copied();
            let slot = slot.unwrap_or_else(|| list.new_slot(address));
            let has_launched = unmarked::take_launch();
            let allocation = Some(Allocation {
                size,
                stack,
                has_launched,
            });
            list.calls.push(Call {
                address,
                slot,
                allocation,
            });
            caller.credit.earn_in_a_turn();
            true
        },
    )
}

/// The same for a free that is about to be made. That of an unknown block is not listed, since the driver can tell
/// its size only now.
#[inline(always)]
pub(crate) fn freeing(address: u64) -> bool {
    if Tracking::current() == Tracking::Off || process::is_off() {
        return false;
    }
    caller(
        #[inline(always)]
        |caller| {
            let Some(mut list) = caller.list() else {
                return false;
            };
            let slot = list.slots.get(&address).copied();
            let Some(slot) = slot.or_else(|| list.slot_of_older(address)) else {
                return false;
            };
            let allocation = None;
            list.calls.push(Call {
                address,
                slot,
                allocation,
            });
            IS_FREEING.store(true, Relaxed);
            caller.is_freeing.set(true);
            true
        },
    )
}

/// Takes the result of a free, and says whether it is one that was listed.
#[inline(always)]
pub(crate) fn free_returns(has_succeeded: bool) -> bool {
    let was_listed = caller(|it| it.is_freeing.replace(false));
    if was_listed && !(has_succeeded && IS_FREEING.swap(false, AcqRel)) {
        settle_free(has_succeeded);
    }
    was_listed
}

/// Ends a free that has failed, or whose turn was closed while it was under way.
#[cold]
fn settle_free(has_succeeded: bool) {
    let mut turn = TURN.lock();
    if IS_FREEING.swap(false, AcqRel) {
        LIST.lock().calls.pop();
    } else if let Some(mut held) = turn.held.take() {
        held.end(has_succeeded);
    }
}

/// Records the calls so far, and leaves the turn open. Hold no lock.
pub(crate) fn catch_up() {
    if OPEN.0.load(Acquire) != CLOSED {
        record(false);
    }
}

/// Ends the turn, if one is open. Hold no lock.
#[inline(always)]
pub(crate) fn close() {
    if OPEN.0.load(Acquire) != CLOSED {
        record(true);
    }
}

#[cold]
fn record(is_last: bool) {
    if Tracking::current() == Tracking::Off || process::is_off() {
        return;
    }
    let mut turn = TURN.lock();
    let mut list = LIST.lock();
    let is_freeing = IS_FREEING.fetch_and(!is_last, AcqRel);
    let (under_way, slots) = (list.calls.pop_if(|_| is_freeing), list.slots.len());
    std::mem::swap(&mut list.calls, &mut turn.calls);
    if is_last {
        list.number = CLOSED;
        list.slots.clear();
    } else {
        list.calls.extend(under_way);
    }
    drop(list);
    process::catch_own_panic(|| turn.record(slots));
    turn.calls.clear();
    if is_last {
        process::catch_own_panic(|| turn.end(under_way));
        OPEN.0.store(CLOSED, Release);
    }
}
