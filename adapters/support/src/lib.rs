//! What the adapters' tests, examples and benchmarks share. Depending on it turns the guard on.

#![allow(
    missing_docs,
    reason = "two modules are those of the main workspace's tests"
)]

pub mod benchmark;
#[path = "../../../tests/src/child.rs"]
pub mod child;
#[path = "../../../tests/src/verdict.rs"]
pub mod verdict;

use gpu_guard::{Guard, OnViolation, Report, Rule, Size};

/// Runs `step` under a guard that collects its violations. Steps count from 1.
pub fn judge(rule: Rule, steps: u64, mut step: impl FnMut(u64)) -> Report {
    let guard = Guard::builder()
        .rule(rule)
        .on_violation(OnViolation::Collect)
        .build();
    (1..=steps).for_each(|number| guard.step(|| step(number)));
    guard.finish()
}

/// Whether an example's command line has each of these flags. Any other argument ends the program.
pub fn flags<const N: usize>(known: [&str; N]) -> [bool; N] {
    let given: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some(other) = given.iter().find(|&it| known.iter().all(|flag| it != flag)) {
        let (other, known) = (other.display(), known.join(", "));
        eprintln!("error: unexpected argument `{other}`; the flags are {known}");
        std::process::exit(2);
    }
    known.map(|flag| given.iter().any(|it| it == flag))
}

/// The bytes that were live in a place, such as `wgpu:0`, at the end of a run.
#[track_caller]
pub fn live(report: &Report, place: &str) -> Size {
    let mut usage = report.usage.iter();
    let usage = usage.find(|usage| usage.place.to_string() == place);
    usage
        .unwrap_or_else(|| panic!("no {place} in {report}"))
        .live
}

/// Runs a test in a process of its own, with keepers off, so that its guards judge the remainders.
#[track_caller]
pub fn alone(body: impl FnOnce()) {
    let ran = child::in_child(&[child::AS_UNDER_NEXTEST], body);
    assert!(ran.succeeded(), "{}", ran.stderr);
}

/// Checks that a run's one violation is a leak in a remainder, and that it names the framework's adapter.
#[track_caller]
pub fn assert_asks_for_adapter(report: &Report, framework: &str) {
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    let advice = format!("add the adapter `gpu-guard-{framework}`");
    verdict::assert_says(leak, &["a step leaks in", &advice]);
}
