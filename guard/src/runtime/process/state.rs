//! The process's switches and counters. None of them needs a lock.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::model::{Epoch, GuardId};

/// What every allocation reads and few calls write. It has its cache lines to itself.
#[repr(align(128))]
struct Shared {
    is_off: AtomicBool,
    newest_guard: AtomicU64,
    epoch: AtomicU64,
}

static SHARED: Shared = Shared {
    is_off: AtomicBool::new(false),
    newest_guard: AtomicU64::new(0),
    epoch: AtomicU64::new(0),
};

static HAS_LOST_AN_EVENT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_ENDING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the environment, or a fork, has switched guards off. None of their locks may then be taken.
#[inline]
pub(crate) fn is_off() -> bool {
    SHARED.is_off.load(Relaxed)
}

pub(crate) fn switch_off() {
    if !is_off() {
        SHARED.is_off.store(true, Relaxed);
    }
}

#[inline]
pub(crate) fn newest_guard() -> GuardId {
    GuardId(SHARED.newest_guard.load(Relaxed))
}

pub(crate) fn next_guard() -> GuardId {
    GuardId(SHARED.newest_guard.fetch_add(1, Relaxed) + 1)
}

#[inline]
pub(crate) fn epoch() -> Epoch {
    Epoch(SHARED.epoch.load(Relaxed))
}

pub(crate) fn next_epoch() -> Epoch {
    Epoch(SHARED.epoch.fetch_add(1, Relaxed) + 1)
}

/// Whether the thread or the process is ending, so that other libraries' state may be gone.
pub(crate) fn is_ending() -> bool {
    IS_ENDING.get()
}

pub(crate) fn mark_ending() {
    IS_ENDING.set(true);
}

/// Runs `work` where nothing may unwind. If the guard itself panics there, the event is lost and
/// reports say so.
#[inline(always)]
pub(crate) fn catch_own_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    result
        .map_err(|_| HAS_LOST_AN_EVENT.store(true, Relaxed))
        .ok()
}

pub(crate) fn has_lost_an_event() -> bool {
    HAS_LOST_AN_EVENT.load(Relaxed)
}

/// Names a thread, a task or a scope, once in the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub NonZeroU64);

impl Key {
    pub fn new() -> Self {
        static GIVEN: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(GIVEN.fetch_add(1, Relaxed)))
    }
}
