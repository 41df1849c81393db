//! burn on CUDA, seen through the driver and through a gauge of its pool.
#![cfg(feature = "guard")]

#[path = "../../support/program.rs"]
mod program;

fn run(arguments: &str) -> program::Ran {
    program::run(env!("CARGO_BIN_EXE_gpu-guard-burn"), arguments, &[])
}

#[test]
#[ignore = "needs a GPU"]
fn healthy_training_is_silent_for_1000_steps() {
    let ran = run("");
    ran.assert_silent();
    program::assert_says(&ran.stdout, &["step 1000: loss"]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_gauge_catches_a_leak_in_its_first_step() {
    run("--bug leak").assert_fails(&[
        "gpu-guard: memory grew by 2.00 MiB in the gauge `burn's pool`",
        "step 20)",
        "there is no backtrace and no user frame",
    ]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_driver_alone_sees_the_leak_late_and_on_burns_thread() {
    run("--bug leak --no-gauge --steps 30").assert_silent();
    run("--bug leak --no-gauge").assert_fails(&[
        "allocated on cuda:0 in steady state",
        "it ran on thread `DSD-0-0`",
        "there is no user frame in this stack",
        "a `gpu_guard::gauge` of the pool finds that step",
    ]);
}
