//! The guard's own threads.

use std::io;
use std::thread::{self, Thread};

/// Starts a thread that takes no signal, since the program may be waiting for one itself.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    let builder = thread::Builder::new().name("gpu-guard".to_owned());
    let thread = with_signals_blocked(|| builder.spawn(work))?;
    Ok(thread.thread().clone())
}

#[cfg(unix)]
fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
    use std::mem::MaybeUninit;

    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        result
    }
}

#[cfg(not(unix))]
fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
    work()
}
