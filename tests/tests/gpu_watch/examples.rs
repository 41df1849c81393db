//! The example programs, on CUDA. `cargo build --examples` and `scripts/pack-gpu` put them beside the tests.

use std::process::Command;

use gpu_guard_tests::child;
use gpu_guard_tests::verdict::assert_says;

/// What the example printed, having succeeded only without a `bug`.
#[track_caller]
fn run(example: &str, bug: Option<&str>) -> String {
    let profile = std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    let mut command = Command::new(profile.join("examples").join(example));
    let ran = child::run(command.args(bug.into_iter().flat_map(|bug| ["--bug", bug])));
    let text = format!("{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.succeeded(), bug.is_none(), "{text}");
    assert!(
        text.contains("NVIDIA") || bug.is_some(),
        "not on a GPU:\n{text}"
    );
    println!("{text}");
    text
}

#[test]
#[ignore = "needs a GPU"]
fn train_learns_and_each_planted_fault_names_its_line() {
    let text = run("train", None);
    let losses = text.lines().filter_map(|line| line.split_once("loss "));
    let losses: Vec<f32> = losses.map(|(_, loss)| loss.parse().unwrap()).collect();
    assert!(
        losses[losses.len() - 1] < losses[0] / 3.0 && !text.contains("gpu-guard:"),
        "{text}"
    );
    assert_says(
        &run("train", Some("cache-miss")),
        &["on cuda:0", "step 5)", "let mut hidden = gpu.alloc"],
    );
    assert_says(
        &run("train", Some("leak")),
        &["on cuda:0", "step 2)", "let mut features = gpu.alloc"],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn plain_cudarc_needs_only_the_attribute() {
    assert_says(
        &run("plain_cudarc", None),
        &["no weight is off by more than 0.0000"],
    );
    let phrases = [
        "2.00 MiB allocated on cuda:0",
        "step 2)",
        "self.targets.clone()",
        "watched: CUDA driver",
    ];
    assert_says(&run("plain_cudarc", Some("clone")), &phrases);
}

#[test]
#[ignore = "needs a GPU"]
fn the_pool_cures_a_loop_and_a_stale_read_is_caught() {
    assert_says(&run("pool", None), &["allocated on cuda:0"]);
    run("compare_caching", None);
    assert_says(&run("compare_caching", Some("stale")), &["gpu-guard:"]);
}
