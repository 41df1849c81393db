//! Keeps a forked child from waiting for locks that its parent's other threads held.
//!
//! Those threads do not exist in the child, so there the guard is switched off. The child of a process
//! with one thread has nothing to wait for, and carries on, as a daemon does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::state;

/// Whether the process had other threads at its latest fork.
static HAD_THREADS: AtomicBool = AtomicBool::new(false);

const STDERR: std::ffi::c_int = 2;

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
        unsafe { libc::write(STDERR, warning.as_ptr().cast(), warning.len() as _) };
    }
    refuses
}

/// Call this before the first of the guard's locks is taken. It is safe inside the global allocator.
#[inline]
pub(crate) fn watch() {
    #[cfg(unix)]
    handlers::install();
}

#[cfg(unix)]
mod handlers {
    use super::{AtomicBool, GENERATION, HAD_THREADS, Relaxed};
    use crate::runtime::process::{signals, state, status};

    static ARE_INSTALLED: AtomicBool = AtomicBool::new(false);

    #[inline]
    pub fn install() {
        if !ARE_INSTALLED.load(Relaxed) && !ARE_INSTALLED.swap(true, Relaxed) {
            // SAFETY: the handlers take no arguments, take no lock and do not unwind.
            unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
        }
    }

    extern "C" fn before_fork() {
        let is_alone = threads() == Some(1 + u64::from(signals::has_idle_thread()));
        HAD_THREADS.store(!is_alone && !state::is_off(), Relaxed);
    }

    /// It must not allocate, since the allocator's own handler may have taken its lock.
    fn threads() -> Option<u64> {
        cfg_select! {
            target_os = "linux" => {
                // The folder has a link for each thread, and two more.
                let tasks = std::fs::metadata("/proc/self/task").ok()?;
                std::os::unix::fs::MetadataExt::nlink(&tasks).checked_sub(2)
            }
            _ => num_threads::num_threads().map(|count| count.get() as u64),
        }
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        status::forget_failure();
        if HAD_THREADS.load(Relaxed) {
            state::switch_off();
            state::mark_ending();
        }
    }
}
