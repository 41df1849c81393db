//! The driver calls of one thread, listed as they come and recorded later.
//!
//! A framework launches kernels between its allocations, which drives the guard out of the processor's caches. So
//! while one thread does all the allocating, and one step judges it, each call only joins a list. A block that comes
//! and goes within that *turn* never enters the table of live blocks.
//!
//! The turn is closed, on whichever thread, before any other block comes or goes, before the live blocks or the
//! statistics are read, and before any thread's scopes change. So the guard hears of everything in its true order.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::blocks::DRIVER;
use super::credit::Credit;
use super::turn::{Allocation, Call, Owner, Slot, Turn};
use crate::model::{Place, Size, StackId};
use crate::runtime::guard::{LiveGuard, unmarked};
use crate::runtime::process::{self, recording};
use crate::runtime::thread::attribution;
use crate::sys::lock::{Lock, Tracking};

/// An allocation closes a turn that has this many calls waiting.
const MOST_CALLS: usize = 8192;

/// The steps that a guard finds in a turn are timed and given readings only at the next tick. That would distort a
/// run of fewer ticks than this.
const LEAST_BUSY_TICKS: u64 = 25;

/// A free may wait for the driver, whose lock the waiting thread may hold. One that fails is far quicker than this.
const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// The number of no turn, and that which a thread has before its first.
const CLOSED: u64 = 0;
const NO_TURN: u64 = u64::MAX;

/// The number of the turn that is open. Every allocation reads it, so it has a cache line to itself.
#[repr(align(128))]
struct Open(AtomicU64);

static OPEN: Open = Open(AtomicU64::new(CLOSED));
static NEXT: AtomicU64 = AtomicU64::new(CLOSED + 1);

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

/// Whether the last call in the list is a free that has yet to return, and so may have to be withdrawn.
static IS_FREEING: AtomicBool = AtomicBool::new(false);

/// Its lock comes before the list's, and is held while calls are recorded.
static TURN: Lock<Turn> = Lock::new(Turn::new());

struct Caller {
    /// Its latest turn.
    number: Cell<u64>,
    credit: Credit,
    /// Whether it is inside a free that it has listed.
    is_freeing: Cell<bool>,
}

thread_local! {
    static CALLER: Caller = const {
        Caller { number: Cell::new(NO_TURN), credit: Credit::new(), is_freeing: Cell::new(false) }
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
    let (mut turn, number) = (TURN.lock(), NEXT.fetch_add(1, Relaxed));
    // The turn shows before the conditions are read, so a thread that changes one of them will close it.
    if (OPEN.0.compare_exchange(CLOSED, number, SeqCst, Relaxed)).is_err() {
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

/// No call may wait while there is a trace, which has the time of each.
fn suits(guard: &Arc<LiveGuard>) -> bool {
    let found = &guard.state.lock().unmarked;
    let is_young = (found.as_ref()).is_some_and(|it| it.finder.busy_ticks() < LEAST_BUSY_TICKS);
    let lacks_ticker = unmarked::get().is_some_and(|it| it.is_stopped.load(SeqCst));
    guard.watches_driver_calls.load(Relaxed) && !(is_young || lacks_ticker || recording::is_on())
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
            let mut list = LIST.lock();
            if list.number != caller.number.get() || list.calls.len() >= MOST_CALLS {
                return false;
            }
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

/// The same for a free that is about to be made. The size of a block that is not known has to be asked for at once.
#[inline(always)]
pub(crate) fn freeing(address: u64) -> bool {
    if Tracking::current() == Tracking::Off || process::is_off() {
        return false;
    }
    caller(
        #[inline(always)]
        |caller| {
            let mut list = LIST.lock();
            if list.number != caller.number.get() {
                return false;
            }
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
    if was_listed {
        if !has_succeeded {
            withdraw_free();
        }
        IS_FREEING.store(false, Release);
    }
    was_listed
}

#[cold]
fn withdraw_free() {
    let mut list = LIST.lock();
    if caller(|it| it.number.get() == list.number) {
        list.calls.pop();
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
    let (mut turn, mut since) = (TURN.lock(), None);
    let mut list = LIST.lock();
    while IS_FREEING.load(Acquire)
        && since.get_or_insert_with(Instant::now).elapsed() < LONGEST_WAIT
    {
        drop(list);
        std::thread::yield_now();
        list = LIST.lock();
    }
    let slots = list.slots.len();
    std::mem::swap(&mut list.calls, &mut turn.calls);
    if is_last {
        list.number = CLOSED;
        list.slots.clear();
    }
    drop(list);
    process::catch_own_panic(|| turn.record(slots));
    turn.calls.clear();
    if is_last {
        process::catch_own_panic(|| turn.end());
        OPEN.0.store(CLOSED, Release);
    }
}
