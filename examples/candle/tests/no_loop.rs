//! The workloads on the CPU, with no attribute but `#[no_leak]` on `main`.
#![cfg(feature = "guard")]

mod each;
#[expect(dead_code, reason = "its checks are for the program with marks")]
mod leaks;
mod without_marks;

use leaks::{BERT, CHAT, DECODER, FINE_TUNE, LLAMA};
use without_marks::*;

leaks::tests!("");
