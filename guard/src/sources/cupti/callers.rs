//! Which threads call the driver, and which calls each is inside.
//!
//! If a callback is turned on or off while another thread is inside that call, CUPTI 13.0 may never again tell of
//! that thread's entries, but only of its exits. So callbacks are switched only while one thread has the driver
//! to itself, and an exit that has had no entry stands for both.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::sys::cupti::CallbackId;

/// It is counted up whenever [`company`] is asked.
static PERIOD: AtomicU32 = AtomicU32::new(1);

/// How many threads have made a call in this period.
static THREADS: AtomicU32 = AtomicU32::new(0);

/// How many other threads made a call in the period before.
static EARLIER_OTHERS: AtomicU32 = AtomicU32::new(0);

struct Caller {
    latest_period: Cell<u32>,
    /// A bit for each call that it has entered, since one may be inside another.
    entered: Cell<u64>,
}

thread_local! {
    static CALLER: Caller = const { Caller { latest_period: Cell::new(0), entered: Cell::new(0) } };
}

/// Takes a call's entry or exit, and says whether it is an exit whose entry was never told.
#[inline(always)]
pub(super) fn note(id: CallbackId, is_exit: bool) -> bool {
    let (bit, period) = (1 << (id % u64::BITS), PERIOD.load(Relaxed));
    let lacks_entry = CALLER.try_with(|caller| {
        if caller.latest_period.replace(period) != period {
            THREADS.fetch_add(1, Relaxed);
        }
        let entered = caller.entered.get();
        caller.entered.set(if is_exit {
            entered & !bit
        } else {
            entered | bit
        });
        is_exit && entered & bit == 0
    });
    lacks_entry == Ok(true)
}

/// Who calls the driver, as one thread sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Company {
    None,
    /// One other thread does, and this one does not.
    OnlyAnother,
    Several,
}

/// Who has made calls in this period and the one before. One period may be so short that another thread spends
/// all of it inside a call.
pub(super) fn company() -> Company {
    let (threads, period) = (THREADS.swap(0, Relaxed), PERIOD.fetch_add(1, Relaxed));
    let own = CALLER.with(|it| it.latest_period.get());
    let others = threads.saturating_sub(u32::from(own == period));
    match EARLIER_OTHERS.swap(others, Relaxed).max(others) {
        0 => Company::None,
        1 if own == 0 => Company::OnlyAnother,
        _ => Company::Several,
    }
}
