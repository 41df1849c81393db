//! `GPU_GUARD_KEEPERS`: whether `Heap` records every block. It reads the variable at the process's first
//! allocation, so that must allocate nothing, and the answer holds from then on.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::ConfigError;
use super::environment::{self, switch};
use crate::model::SMALL_HEAP_BLOCK;

/// No block is empty, so either of these lets all of them through.
const UNDECIDED: usize = 0;
const EVERY_BLOCK: usize = 1;

/// Every allocation reads it, so it has its cache lines to itself.
#[repr(align(128))]
struct Smallest(AtomicUsize);

static SMALLEST: Smallest = Smallest(AtomicUsize::new(UNDECIDED));

/// The size below which `Heap` only forwards a call.
#[inline]
pub(crate) fn smallest_block() -> usize {
    SMALLEST.0.load(Relaxed)
}

#[inline]
pub(crate) fn are_on() -> bool {
    smallest_block() == EVERY_BLOCK
}

/// Reads the variable, unless that has been done.
#[inline]
pub(crate) fn decide() {
    if smallest_block() == UNDECIDED {
        let smallest = match are_asked_for() {
            true => EVERY_BLOCK,
            false => SMALL_HEAP_BLOCK,
        };
        SMALLEST.0.store(smallest, Relaxed);
    }
}

/// Fails if keepers are asked for and cannot be found.
pub(crate) fn check() -> Result<(), ConfigError> {
    let text = match smallest_block() {
        _ if !environment::get()?.keepers => return Ok(()),
        EVERY_BLOCK => return Ok(()),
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

fn are_asked_for() -> bool {
    // SAFETY: the name is terminated, and the result is null or terminated. Whoever changes the
    // environment promises that no other thread reads it meanwhile.
    let value = unsafe {
        let value = libc::getenv(c"GPU_GUARD_KEEPERS".as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    };
    value.and_then(|it| switch(it.to_str().ok()?)) == Some(true)
}
