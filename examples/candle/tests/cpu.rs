//! candle on the CPU, seen through `Heap`.
#![cfg(feature = "guard")]

mod verdicts;

use verdicts::*;

#[test]
fn healthy_training_is_silent_however_late_a_worker_starts() {
    let workers = [("RAYON_NUM_THREADS", "64")];
    assert_healthy(&run("train --small --steps 10", &workers), 10, "the heap");
}

#[test]
fn a_kept_loss_fails_at_the_first_judged_step() {
    assert_kept_loss(
        &run("train --small --bug keep-loss", &[]),
        "1.34 MiB on the heap",
    );
}

#[test]
fn strict_points_to_no_growth() {
    let threshold = [("GPU_GUARD_THRESHOLD", "128 KiB")];
    assert_points_to_no_growth(
        &run("train --small --rule strict", &threshold),
        "128 KiB",
        "the heap",
    );
}

#[test]
fn a_concatenated_cache_is_one_site_that_grows() {
    assert_growing_cache(
        &run("generate --training-steps 1 --bug concat", &[]),
        "the heap",
    );
}

#[test]
fn a_preallocated_cache_is_silent() {
    assert_generates(&run("generate --training-steps 1", &[]));
}
