//! The function that CUPTI calls, and the switch that says whether it takes notice.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use super::calls::{self, ALLOC_ASYNC, FREE_ASYNC};
use super::observe::{self, Told};
use super::{callers, shortcut, switch};
use crate::model::StackId;
use crate::runtime::ledger::backlog;
use crate::runtime::process;
use crate::sys::cuda::{Driver, Handle};
use crate::sys::cupti::{self, Call, CallbackId, Code, Domain};
use crate::sys::lock::Tracking;

/// The longest that [`close`] waits. A free can take as long as the kernels that are queued before it.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Closed,
    /// The calls that are under way are counted, so that [`close`] can wait for them.
    OpenForNow,
    OpenForGood,
}

struct Switch {
    mode: AtomicU8,
    under_way: AtomicUsize,
    /// Set by a call, and cleared when `activity` is next counted up. Threads that wrote in every call
    /// would take the cache line from each other.
    has_new_calls: AtomicBool,
    activity: AtomicU32,
    /// The error that CUPTI has died of, or 0.
    fatal_error: AtomicI32,
}

static SWITCH: Switch = Switch {
    mode: AtomicU8::new(Mode::Closed as u8),
    under_way: AtomicUsize::new(0),
    has_new_calls: AtomicBool::new(false),
    activity: AtomicU32::new(0),
    fatal_error: AtomicI32::new(0),
};

thread_local! {
    /// Whether the thread is in a call that counts as under way.
    static IS_UNDER_WAY: Cell<bool> = const { Cell::new(false) };
    static HEARD_HEARTBEAT: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn open(mode: Mode) {
    SWITCH.mode.store(mode as u8, SeqCst);
}

#[inline(always)]
fn is_open_for_good() -> bool {
    SWITCH.mode.load(Relaxed) == Mode::OpenForGood as u8
}

/// Ignores new calls, and waits for those that are under way.
pub(super) fn close() {
    SWITCH.mode.store(Mode::Closed as u8, SeqCst);
    let start = Instant::now();
    while SWITCH.under_way.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// A number that differs from an earlier one if calls have been seen since.
#[inline]
pub(super) fn activity() -> u32 {
    if SWITCH.has_new_calls.load(Relaxed) {
        SWITCH.activity.fetch_add(1, Relaxed);
        SWITCH.has_new_calls.store(false, Relaxed);
    }
    SWITCH.activity.load(Relaxed)
}

pub(super) fn fatal_error() -> Option<Code> {
    Some(SWITCH.fatal_error.load(Relaxed)).filter(|&code| code != 0)
}

/// Whether a call of the driver brings no callback. CUPTI says nothing when another component
/// finalises it, and the subscriber's handle is then invalid, so this is the one safe test.
pub(super) fn is_silent(driver: &Driver) -> bool {
    HEARD_HEARTBEAT.set(false);
    driver.count_devices().is_some() && !HEARD_HEARTBEAT.get()
}

pub(super) unsafe extern "system" fn callback(
    _: *mut c_void,
    domain: Domain,
    id: CallbackId,
    data: *const c_void,
) {
    if domain != cupti::DRIVER_API {
        // SAFETY: it is CUPTI's data for that domain.
        return unsafe { outside_calls(domain, id, data) };
    }
    // SAFETY: for the driver domain, CUPTI passes a `CUpti_CallbackData`.
    let Some(call) = (unsafe { data.cast::<Call>().as_ref() }) else {
        return;
    };
    // A framework makes these two calls for every tensor, so each entry and exit has its own copy of the code.
    match (id, call.site != 0) {
        (ALLOC_ASYNC, false) if backlog::is_own() => {}
        (ALLOC_ASYNC, false) => usual_call::<ALLOC_ASYNC, false>(call, StackId::NONE),
        (ALLOC_ASYNC, true) => allocation_returns(call),
        (FREE_ASYNC, false) => free_begins(call),
        (FREE_ASYNC, true) if backlog::free_returns(call.has_succeeded()) => {}
        (FREE_ASYNC, true) => usual_call::<FREE_ASYNC, true>(call, StackId::NONE),
        _ => any_call(id, call),
    }
}

/// # Safety
/// `data` is what CUPTI passes for a context's start or end, or for a fatal error.
#[cold]
unsafe fn outside_calls(domain: Domain, id: CallbackId, data: *const c_void) {
    if domain == cupti::RESOURCE {
        process::remainders::note_context();
        // SAFETY: the data starts with the context's handle.
        let context = unsafe { data.cast::<Handle>().as_ref() };
        if let (cupti::CONTEXT_ENDS, Some(&context)) = (id, context) {
            process::catch_own_panic(|| observe::context_ends(context));
        }
    } else if domain == cupti::STATE {
        // SAFETY: the data starts with the code.
        let code = unsafe { data.cast::<Code>().as_ref() };
        code.inspect(|&&code| SWITCH.fatal_error.store(code, Relaxed));
    }
}

/// The stack is taken here, so that a line has the same one whichever way its block then goes.
#[inline(never)]
fn allocation_returns(call: &Call) {
    let stack = shortcut::stack(call);
    if !shortcut::allocated(call, stack) {
        usual_call::<ALLOC_ASYNC, true>(call, stack);
        if is_open_for_good() {
            shortcut::offer(call, stack);
        }
    }
}

#[inline(never)]
fn free_begins(call: &Call) {
    if !shortcut::freeing(call) {
        usual_call::<FREE_ASYNC, false>(call, StackId::NONE);
    }
}

#[inline(never)]
fn usual_call<const ID: CallbackId, const IS_EXIT: bool>(call: &Call, stack: StackId) {
    take(
        (ID, call, stack),
        IS_EXIT,
        #[inline(always)]
        |is_for_good| observe::usual_call((ID, call, stack), IS_EXIT, is_for_good),
    );
}

#[inline(never)]
fn any_call(id: CallbackId, call: &Call) {
    match id {
        calls::HEARTBEAT => HEARD_HEARTBEAT.set(true),
        _ => take((id, call, StackId::NONE), call.site != 0, |it| {
            observe::any_call(id, call, it)
        }),
    }
}

/// `observe` is told whether the watch is kept for good.
#[inline(always)]
fn take((id, call, stack): Told, is_exit: bool, observe: impl FnOnce(bool)) {
    // A call that has no parameters can only be one that synchronises.
    if (call.parameters.is_null() && !calls::WAITS.contains(&id))
        || Tracking::current() == Tracking::Off
    {
        return;
    }
    let is_for_good = is_open_for_good();
    let lacks_entry = callers::note(id, is_exit);
    if is_for_good || admits(is_exit && !lacks_entry) {
        if !SWITCH.has_new_calls.load(Relaxed) {
            SWITCH.has_new_calls.store(true, Relaxed);
        }
        // A panic must not cross the driver's frames.
        process::catch_own_panic(
            #[inline(always)]
            || match lacks_entry {
                false => observe(is_for_good),
                true => observe::whole_call((id, call, stack), is_for_good),
            },
        );
        if is_exit {
            leave();
            switch::serve_request(id);
        }
    }
}

/// Whether to take notice of a call, in a mode that can change. An exit follows its entry.
#[inline(never)]
fn admits(is_exit: bool) -> bool {
    if !is_exit {
        if !IS_UNDER_WAY.replace(true) {
            SWITCH.under_way.fetch_add(1, SeqCst);
        }
        if SWITCH.mode.load(SeqCst) == Mode::Closed as u8 {
            leave();
        }
    }
    IS_UNDER_WAY.get()
}

#[inline]
fn leave() {
    if IS_UNDER_WAY.replace(false) {
        SWITCH.under_way.fetch_sub(1, SeqCst);
    }
}
