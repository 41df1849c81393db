//! Keepers on the CPU, where the leaked blocks are on the heap.
#![cfg(feature = "guard")]

mod each;
mod kept;

use kept::*;

tests!("");
