//! What the live guards of a process share.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once};

use super::context;
use super::fork::{self, Fork};
use super::guard::LiveGuard;
use super::lifetime::GuardSet;
use super::output::{self, TestLog};
use super::recording;
use crate::config::{Suppressions, environment};
use crate::model::{Epoch, GuardId};
use crate::report::notices;
use crate::sys::lock::Lock;

pub(crate) static PROCESS: Process = Process {
    flags: Flags {
        is_off: AtomicBool::new(false),
        newest: AtomicU64::new(0),
        epoch: AtomicU64::new(0),
        reaching: AtomicUsize::new(0),
        reaching_all: AtomicUsize::new(0),
    },
    guards: Lock::new(Vec::new()),
    async_guards: Lock::new(GuardSet::new()),
    keys_given: AtomicU64::new(0),
    printed: Lock::new(BTreeSet::new()),
    test: Lock::new(None),
    fork: Fork::new(),
    has_lost_an_event: AtomicBool::new(false),
    started: Once::new(),
};

pub(crate) struct Process {
    pub(super) flags: Flags,
    pub(super) guards: Lock<Vec<Arc<LiveGuard>>>,
    /// Async functions outside any `#[guarded]` call move between threads, so their guards are here.
    pub(super) async_guards: Lock<GuardSet>,
    pub(super) keys_given: AtomicU64,
    /// The warnings that have been printed lately.
    pub(super) printed: Lock<BTreeSet<String>>,
    /// Set in the process of a `#[guarded_test]`.
    pub test: Lock<Option<TestLog>>,
    pub(super) fork: Fork,
    /// Set when the guard itself has panicked where nothing may unwind.
    pub(super) has_lost_an_event: AtomicBool,
    started: Once,
}

/// What every allocation reads and few calls write. It has its cache lines to itself.
#[repr(align(128))]
pub(super) struct Flags {
    /// Set when the environment, or a fork, has switched guards off.
    pub is_off: AtomicBool,
    /// The newest guard's number.
    pub newest: AtomicU64,
    pub epoch: AtomicU64,
    /// The live guards that have judged other threads, and those among them that judge all. While
    /// these are zero, an allocation need not look through the list of guards.
    pub reaching: AtomicUsize,
    pub reaching_all: AtomicUsize,
}

impl Process {
    /// Once it is off, none of the guard's locks may be taken.
    #[inline]
    pub fn is_off(&self) -> bool {
        self.flags.is_off.load(Relaxed)
    }

    pub fn newest_guard(&self) -> GuardId {
        GuardId(self.flags.newest.load(Relaxed))
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        Epoch(self.flags.epoch.load(Relaxed))
    }

    /// Does what has to be done once, before the first guard starts.
    pub(super) fn start(&self) {
        fork::watch();
        let mut warnings = Vec::new();
        self.started.call_once(|| {
            // SAFETY: the handler takes no arguments and does not unwind.
            unsafe { libc::atexit(at_exit) };
            warnings.extend(environment::get().iter().flat_map(|it| it.warnings.clone()));
            warnings.extend(recording::open().err());
        });
        warnings.iter().for_each(|warning| output::warning(warning));
    }

    /// Ends the guards that are still live: those of the process, and of threads that still run.
    pub fn end_guards(&self) {
        let guards = self.guards.lock().clone();
        for guard in guards.iter().filter(|it| !self.fork.is_inherited(it.id)) {
            guard.end_unread().tell(false);
        }
    }
}

extern "C" fn at_exit() {
    context::mark_ending();
    if PROCESS.is_off() {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        PROCESS.end_guards();
        if PROCESS.fork.is_child() {
            return;
        }
        for file in Suppressions::all_loaded() {
            for entry in file.entries().iter().filter(|entry| !entry.is_used()) {
                output::notice(&notices::unused_suppression(entry));
            }
        }
        recording::write_out(|writer| writer.close());
    });
}
