//! Panics with a backtrace when a GPU training loop allocates after its warm-up.

#![warn(missing_docs)]
#![allow(dead_code)]

pub mod alloc;
mod place;
#[path = "inert/tap.rs"]
mod tap;
#[path = "report/warm_up.rs"]
mod warm_up;

pub use gpu_guard_options::{
    Memory, OnViolation, ParseSizeError, Rule, Size, Spike, Threads, Watch,
};
pub use place::{Layer, Place};
pub use warm_up::WarmUp;
