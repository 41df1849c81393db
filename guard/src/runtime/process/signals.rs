//! Gives a program that has no handler of its own time for its verdicts, before SIGINT or SIGTERM ends it.
//!
//! The handler only wakes a thread, since a verdict takes locks and allocates.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::sys::threads;

/// After this long the process dies without its verdicts, so that a signal always ends it.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The thread that waits for a signal, and its process. A forked child has no such thread.
static WAITER: OnceLock<(Thread, u32)> = OnceLock::new();

/// The signal that has come, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// Has `last_words` run on a thread of its own when either signal is about to end the process.
pub(crate) fn watch(last_words: fn(c_int)) {
    let mut signals = vec![libc::SIGINT, libc::SIGTERM];
    signals.retain(|&signal| handler_of(signal) == libc::SIG_DFL);
    // The first process of a container does not die of a signal that it has no handler for.
    if signals.is_empty() || std::process::id() == 1 {
        return;
    }
    if let Some(waiter) = start_waiter(last_words) {
        WAITER.get_or_init(|| (waiter, std::process::id()));
        signals
            .into_iter()
            .for_each(|signal| set_handler(signal, ours()));
    }
}

fn waiter() -> Option<&'static Thread> {
    let (thread, process) = WAITER.get()?;
    (*process == std::process::id()).then_some(thread)
}

/// Whether the process has the waiting thread, which holds no lock while it waits.
pub(super) fn has_idle_thread() -> bool {
    waiter().is_some() && RECEIVED.load(SeqCst) == 0
}

/// Never returns if a signal has come, which would have ended the program before it got here.
pub(crate) fn wait_if_dying() {
    while waiter().is_some() && RECEIVED.load(SeqCst) != 0 {
        thread::sleep(LONGEST_WAIT);
    }
}

fn start_waiter(last_words: fn(c_int)) -> Option<Thread> {
    let (started, has_started) = mpsc::channel::<()>();
    let wait = move || {
        drop(started);
        while RECEIVED.load(SeqCst) == 0 {
            thread::park();
        }
        let (signal, (done, is_done)) = (RECEIVED.load(SeqCst), mpsc::channel::<()>());
        let _ = thread::Builder::new().spawn(move || {
            last_words(signal);
            drop(done);
        });
        let _ = is_done.recv_timeout(LONGEST_WAIT);
        die_of(signal);
    };
    let thread = threads::spawn(wait);
    let _ = has_started.recv();
    thread.ok()
}

extern "C" fn handle(signal: c_int) {
    // tokio and signal-hook call the handler that they have replaced.
    if handler_of(signal) != ours() {
        return;
    }
    match waiter() {
        Some(waiter) if RECEIVED.compare_exchange(0, signal, SeqCst, SeqCst).is_ok() => {
            waiter.unpark()
        }
        // A second Ctrl-C does not wait. But `timeout` sends one SIGTERM twice, to the process and its group.
        Some(_) if signal == libc::SIGTERM => {}
        _ => die_of(signal),
    }
}

fn ours() -> libc::sighandler_t {
    handle as extern "C" fn(c_int) as libc::sighandler_t
}

fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid record, and this call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn set_handler(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: the handler is the default or `handle`, which makes only calls that are safe in one.
    unsafe { libc::signal(signal, handler) };
}

fn die_of(signal: c_int) {
    set_handler(signal, libc::SIG_DFL);
    let mut only = MaybeUninit::uninit();
    // SAFETY: the set is filled in before it is read.
    unsafe {
        libc::sigemptyset(only.as_mut_ptr());
        libc::sigaddset(only.as_mut_ptr(), signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, only.as_ptr(), null_mut());
        libc::raise(signal);
    }
}
