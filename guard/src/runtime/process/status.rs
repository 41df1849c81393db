//! The exit status, which fails a run whose violation could not panic.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::output;

/// That of a program whose main thread has panicked.
const FAILURE: c_int = 101;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub(crate) fn fail() {
    HAS_FAILED.store(true, SeqCst);
}

/// The child of a fork does not answer for its parent.
#[cfg(unix)]
pub(super) fn forget_failure() {
    HAS_FAILED.store(false, SeqCst);
}

/// Has `handler` called at the exit, with the status where the system gives that.
pub(crate) fn at_exit(handler: fn(Option<c_int>)) {
    system::at_exit(handler);
}

/// Call this last in that handler. A status that is already not zero stays.
pub(crate) fn settle(status: Option<c_int>) {
    if HAS_FAILED.load(SeqCst) && status.is_none_or(|it| it & 0xff == 0) {
        output::error(&format!(
            "the process exits with status {FAILURE}, because of the report above"
        ));
        system::exit_again(FAILURE);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod system {
    use std::ffi::{c_int, c_void};

    type Handler = fn(Option<c_int>);

    unsafe extern "C" {
        fn on_exit(call: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    pub fn at_exit(handler: Handler) {
        extern "C" fn call(status: c_int, handler: *mut c_void) {
            // SAFETY: it is the function that was passed below.
            unsafe { std::mem::transmute::<*mut c_void, Handler>(handler)(Some(status)) }
        }
        // SAFETY: the signature is glibc's.
        unsafe { on_exit(call, handler as *mut c_void) };
    }

    pub fn exit_again(status: c_int) {
        // SAFETY: glibc lets a handler call this. It goes on with the other handlers, and flushes C's streams.
        unsafe { libc::exit(status) }
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod system {
    use std::ffi::c_int;
    use std::sync::OnceLock;

    static HANDLER: OnceLock<fn(Option<c_int>)> = OnceLock::new();

    pub fn at_exit(handler: fn(Option<c_int>)) {
        extern "C" fn call() {
            HANDLER.get().inspect(|handler| handler(None));
        }
        HANDLER.get_or_init(|| handler);
        // SAFETY: the function takes no arguments.
        unsafe { libc::atexit(call) };
    }

    pub fn exit_again(status: c_int) {
        // SAFETY: a null stream means all of them. Only glibc allows a second `exit`.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(status)
        }
    }
}
