//! Keeps a forked child from waiting for locks that its parent's other threads held.
//!
//! Those threads do not exist in the child, so there the guard is switched off. The child of a process
//! with one thread has nothing to wait for, and carries on, as a daemon does.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::context;
use super::process::PROCESS;
use crate::model::GuardId;

pub(super) struct Fork {
    is_watched: AtomicBool,
    /// Whether the process had other threads at its latest fork.
    had_threads: AtomicBool,
    is_child: AtomicBool,
    /// The newest guard at the fork that made this process.
    inherited: AtomicU64,
}

impl Fork {
    pub const fn new() -> Self {
        Self {
            is_watched: AtomicBool::new(false),
            had_threads: AtomicBool::new(false),
            is_child: AtomicBool::new(false),
            inherited: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn is_child(&self) -> bool {
        self.is_child.load(Relaxed)
    }

    /// Whether a guard was started by the parent, which reports it.
    pub fn is_inherited(&self, guard: GuardId) -> bool {
        guard.0 <= self.inherited.load(Relaxed)
    }

    /// Whether the fork has switched the guard off. If so, this says so, and takes no lock for that.
    pub fn refuses_guards(&self) -> bool {
        let refuses = self.is_child() && PROCESS.is_off();
        if refuses && self.had_threads.swap(false, Relaxed) {
            let warning = "gpu-guard: warning: nothing is judged in this process, which was forked from one \
                 with several threads. Fork before starting any, or start a new program instead\n";
            // SAFETY: the text is live. A thread of the parent's may have held std's lock on stderr.
            unsafe { libc::write(libc::STDERR_FILENO, warning.as_ptr().cast(), warning.len()) };
        }
        refuses
    }
}

/// Call this before the first of the guard's locks is taken. It is safe inside the global allocator.
#[inline]
pub(crate) fn watch() {
    let is_watched = &PROCESS.fork.is_watched;
    if !is_watched.load(Relaxed) && !is_watched.swap(true, Relaxed) {
        // SAFETY: the handlers take no arguments, take no lock and do not unwind.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    }
}

extern "C" fn before_fork() {
    // The folder has a link for each thread, and two more.
    let is_alone = std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3);
    PROCESS
        .fork
        .had_threads
        .store(!is_alone && !PROCESS.is_off(), Relaxed);
}

extern "C" fn in_child() {
    let fork = &PROCESS.fork;
    fork.is_child.store(true, Relaxed);
    fork.inherited.store(PROCESS.newest_guard().0, Relaxed);
    if fork.had_threads.load(Relaxed) {
        PROCESS.flags.is_off.store(true, Relaxed);
        context::mark_ending();
    }
}
