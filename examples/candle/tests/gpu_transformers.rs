//! candle-transformers' models on CUDA, seen through the driver.
#![cfg(all(feature = "guard", feature = "cuda"))]

mod each;
mod leaks;

use leaks::*;

tests!(
    #[ignore = "needs a GPU"]
    "--cuda"
);
