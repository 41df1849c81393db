//! Which `allow` scopes are open. A remainder is the whole process's, so one on any thread counts.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::model::Exemption;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exempt {
    No,
    UpToLimit,
    Fully,
}

impl Exempt {
    pub fn of(exemption: &Exemption) -> Self {
        exemption.limit.map_or(Self::Fully, |_| Self::UpToLimit)
    }
}

/// How many of each kind are open.
static OPEN: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

thread_local! {
    /// The part of those that is open in this thread's calls.
    static ON_THREAD: [Cell<usize>; 3] = const { [const { Cell::new(0) }; 3] };
}

pub(super) fn widest() -> Exempt {
    let mut kinds = [Exempt::Fully, Exempt::UpToLimit].into_iter();
    let widest = kinds.find(|&kind| OPEN[kind as usize].load(Relaxed) > 0);
    widest.unwrap_or(Exempt::No)
}

/// A guard that starts inside `allow` still judges its own steps, so the scopes around it no longer count.
pub(super) fn leave_this_threads() {
    ON_THREAD.with(|own| {
        for (all, own) in OPEN.iter().zip(own) {
            all.fetch_sub(own.take(), Relaxed);
        }
    });
}

/// `is_call` is false for a future, which is open on no thread in particular.
pub(super) fn add(kind: Exempt, is_call: bool) {
    OPEN[kind as usize].fetch_add(1, Relaxed);
    ON_THREAD.with(|own| own[kind as usize].update(|it| it + usize::from(is_call)));
}

pub(super) fn remove(kind: Exempt, is_call: bool) {
    let leave = |own: &Cell<usize>| own.replace(own.get().saturating_sub(1)) > 0;
    if !is_call || ON_THREAD.with(|own| leave(&own[kind as usize])) {
        OPEN[kind as usize].fetch_sub(1, Relaxed);
    }
}
