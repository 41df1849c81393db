//! Holds back other threads' frees while a scan reads the heap.
//!
//! Reading is sound without this. But a collection that moved to a larger block in the middle of a
//! scan would be missed, and its entries would seem to have been forgotten. A thread waits before it
//! takes any of the guard's locks, and a scan needs no others, so neither can block the other for good.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::runtime::process;
use crate::sys::lock::Tracking;

static SCANS: AtomicUsize = AtomicUsize::new(0);
static MOVES: AtomicUsize = AtomicUsize::new(0);

const NAP: Duration = Duration::from_micros(200);

/// How long a scan waits for the moves that have begun.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Counts for as long as it lives.
pub(crate) struct Counted(&'static AtomicUsize);

impl Counted {
    fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Holds back frees until the result is dropped.
pub(super) fn begin() -> Counted {
    let (scan, started) = (Counted::new(&SCANS), Instant::now());
    while MOVES.load(SeqCst) > 0 && started.elapsed() < LONGEST_WAIT {
        std::thread::sleep(NAP);
    }
    scan
}

/// The guard's own frees never wait, since the scan is among them.
fn must_wait() -> bool {
    SCANS.load(SeqCst) > 0 && Tracking::current() == Tracking::All && !process::is_off()
}

#[inline]
pub(crate) fn before_free() {
    while must_wait() {
        std::thread::sleep(NAP);
    }
}

/// A block that moves is in no table for a moment, so no scan begins until the result is dropped.
pub(crate) fn before_move() -> Counted {
    loop {
        before_free();
        let moving = Counted::new(&MOVES);
        if !must_wait() {
            return moving;
        }
    }
}
