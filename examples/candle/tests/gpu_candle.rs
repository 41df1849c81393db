//! candle on CUDA, seen through the driver.
#![cfg(all(feature = "guard", feature = "cuda"))]

mod verdicts;

use verdicts::*;

#[test]
#[ignore = "needs a GPU"]
fn healthy_training_is_silent_for_1000_steps() {
    assert_healthy(&run("train --cuda", &[]), 1000, "CUDA driver (CUPTI");
}

#[test]
#[ignore = "needs a GPU"]
fn a_kept_loss_fails_at_the_first_judged_step() {
    assert_kept_loss(
        &run("train --cuda --bug keep-loss", &[]),
        "18.1 MiB on cuda:0",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn strict_points_to_no_growth() {
    assert_points_to_no_growth(
        &run("train --cuda --rule strict", &[]),
        "2.00 MiB",
        "cuda:0",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_concatenated_cache_is_one_site_that_grows() {
    assert_growing_cache(&run("generate --cuda --bug concat", &[]), "cuda:0");
}

#[test]
#[ignore = "needs a GPU"]
fn a_preallocated_cache_is_silent() {
    assert_generates(&run("generate --cuda", &[]));
}
