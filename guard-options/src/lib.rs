//! The one definition of gpu-guard's options: their names, values and spellings.
//!
//! The attributes, the builder and the environment all parse through this crate. Depend on
//! `gpu-guard`, which re-exports what programs need.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod choice;
mod size;

pub use choice::{Key, Memory, Mode, OnViolation, Rule, Threads, UnknownValue, Watch, conflict};
pub use size::{ParseSizeError, Size, Spike};
