//! Keepers on CUDA, where the leaked blocks are device memory.
#![cfg(all(feature = "guard", feature = "cuda"))]

mod each;
mod kept;

use kept::*;

tests!(
    #[ignore = "needs a GPU"]
    "--cuda"
);
