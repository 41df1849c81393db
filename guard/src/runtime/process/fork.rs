//! Keeps a forked child from waiting for locks that its parent's other threads held.
//!
//! Those threads do not exist in the child, so there the guard is switched off. The child of a process
//! with one thread has nothing to wait for, and carries on, as a daemon does.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::{signals, state, status};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Whether the process had other threads at its latest fork.
static HAD_THREADS: AtomicBool = AtomicBool::new(false);

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the program's start and a process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Generation(u32);

#[inline]
pub(crate) fn generation() -> Generation {
    Generation(GENERATION.load(Relaxed))
}

pub(crate) fn is_child() -> bool {
    generation().0 > 0
}

/// Whether the fork has switched the guard off. If so, this says so, and takes no lock for that.
pub(crate) fn refuses_guards() -> bool {
    let refuses = is_child() && state::is_off();
    if refuses && HAD_THREADS.swap(false, Relaxed) {
        let warning = "gpu-guard: warning: nothing is judged in this process, which was forked from one \
             with several threads. Fork before starting any, or start a new program instead\n";
        // SAFETY: the text is live. A thread of the parent's may have held std's lock on stderr.
        unsafe { libc::write(libc::STDERR_FILENO, warning.as_ptr().cast(), warning.len()) };
    }
    refuses
}

/// Call this before the first of the guard's locks is taken. It is safe inside the global allocator.
#[inline]
pub(crate) fn watch() {
    if !IS_WATCHED.load(Relaxed) && !IS_WATCHED.swap(true, Relaxed) {
        // SAFETY: the handlers take no arguments, take no lock and do not unwind.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    }
}

extern "C" fn before_fork() {
    // The folder has a link for each thread, and two more.
    let links = 3 + u64::from(signals::has_idle_thread());
    let is_alone = std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == links);
    HAD_THREADS.store(!is_alone && !state::is_off(), Relaxed);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    status::forget_failure();
    if HAD_THREADS.load(Relaxed) {
        state::switch_off();
        state::mark_ending();
    }
}
