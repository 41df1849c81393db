//! `GPU_GUARD_KEEPERS`: whether `Heap` records every block. It reads the variable at the process's first
//! allocation, so that must allocate nothing.
//!
//! Keepers are *asked for* by the variable, and the guards then judge small blocks one by one. In a
//! `#[guarded_test]` they are on *by default*, and only explain the verdicts that would come without them.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::ConfigError;
use super::environment::{self, switch};
use crate::model::SMALL_HEAP_BLOCK;

/// A `#[guarded_test]` sets this to its process id for its child. What the child starts inherits the
/// variable, and has another parent.
pub(crate) const TEST_PARENT: &CStr = c"GPU_GUARD_CHILD_OF";

/// No block is empty, so either of these lets all of them through.
const UNDECIDED: usize = 0;
const EVERY_BLOCK: usize = 1;

/// Every allocation reads it, so it has its cache lines to itself.
#[repr(align(128))]
struct Decision {
    smallest: AtomicUsize,
    are_asked_for: AtomicBool,
}

static DECISION: Decision = Decision {
    smallest: AtomicUsize::new(UNDECIDED),
    are_asked_for: AtomicBool::new(false),
};

/// The size below which `Heap` only forwards a call.
#[inline]
pub(crate) fn smallest_block() -> usize {
    DECISION.smallest.load(Acquire)
}

#[inline]
pub(crate) fn are_on() -> bool {
    smallest_block() == EVERY_BLOCK
}

/// Unlike [`are_on`], this never changes once `Heap` has allocated.
#[inline]
pub(crate) fn are_asked_for() -> bool {
    DECISION.are_asked_for.load(Relaxed)
}

/// Reads the variable, unless that has been done.
#[inline]
pub(crate) fn decide() {
    if smallest_block() == UNDECIDED {
        read_variables();
    }
}

#[cold]
fn read_variables() {
    let written = variable(c"GPU_GUARD_KEEPERS", switch);
    let smallest = match written.unwrap_or_else(is_guarded_test) {
        true => EVERY_BLOCK,
        false => SMALL_HEAP_BLOCK,
    };
    (DECISION.are_asked_for).store(written == Some(true), Relaxed);
    DECISION.smallest.store(smallest, Release);
}

/// Turns off keepers that are on by default, for the rest of the process.
pub(crate) fn turn_off() {
    DECISION.smallest.store(SMALL_HEAP_BLOCK, Release);
}

/// Fails if keepers are asked for and cannot be found.
pub(crate) fn check() -> Result<(), ConfigError> {
    let text = match smallest_block() {
        _ if !environment::get()?.keepers || are_asked_for() => return Ok(()),
        UNDECIDED => {
            "`GPU_GUARD_KEEPERS` needs gpu-guard's `Heap` as the global allocator. Add these two \
             lines to the program:\n\n    \
             #[global_allocator]\n    \
             static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();\n\n\
             If it has a global allocator already, wrap that with `gpu_guard::Heap::new`"
        }
        _ => {
            "`GPU_GUARD_KEEPERS` was set after the program had started. Set it before, since `Heap` \
             has to record every block from the first"
        }
    };
    Err(ConfigError(text.to_owned()))
}

/// Only Linux can scan for keepers, so elsewhere they are never on by default.
fn is_guarded_test() -> bool {
    let parent = cfg_select! {
        target_os = "linux" => Some(std::os::unix::process::parent_id()),
        _ => None::<u32>,
    };
    parent.is_some() && parent == variable(TEST_PARENT, |text| text.parse().ok())
}

fn variable<T>(name: &CStr, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    // SAFETY: the name is terminated, and the result is null or terminated. Whoever changes the
    // environment promises that no other thread reads it meanwhile.
    let value = unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    };
    parse(value?.to_str().ok()?)
}
