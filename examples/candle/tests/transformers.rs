//! candle-transformers' models on the CPU, seen through `Heap`.
#![cfg(feature = "guard")]

mod each;
mod leaks;

use leaks::*;

tests!("");
