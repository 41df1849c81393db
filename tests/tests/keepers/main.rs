//! Keepers on the heap. They have to be on from the start, so each test runs in a child.

#![deny(warnings)]

#[cfg(target_os = "linux")]
mod adaptive;
mod by_default;
mod conditions;
mod growth;
mod kinds;
mod outputs;
mod totals;

use gpu_guard::{Builder, Guard, KeeperKind, OnViolation, Report, Rule, Threads, Violation};
use gpu_guard_tests::child::in_child;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

const ON: (&str, &str) = ("GPU_GUARD_KEEPERS", "1");
const STEPS: usize = 64;

#[track_caller]
fn with_keepers(body: impl FnOnce()) {
    let ran = in_child(&[ON], body);
    assert!(ran.succeeded(), "{}", ran.stderr);
}

fn collecting(rule: Rule) -> Builder {
    let builder = Guard::builder().on_violation(OnViolation::Collect);
    builder.rule(rule).threads(Threads::Current)
}

/// Runs the steps under `no_leak`.
fn run(step: impl FnMut(usize)) -> Report {
    run_for(STEPS, step)
}

fn run_for(steps: usize, mut step: impl FnMut(usize)) -> Report {
    let guard = collecting(Rule::NoLeak).build();
    (0..steps).for_each(|index| guard.step(|| step(index)));
    guard.finish()
}

#[track_caller]
fn only(report: &Report) -> &Violation {
    assert_eq!(report.violations.len(), 1, "{report}");
    &report.violations[0]
}

/// Asserts that one keeper is named, and that the report leads with its line, which ends in the
/// comment `// keeps: {mark}`.
#[track_caller]
fn assert_keeps(violation: &Violation, kind: KeeperKind, mark: &str) {
    let [keeper] = &violation.keepers[..] else {
        panic!("not one keeper:\n{violation}")
    };
    let (text, comment) = (violation.to_string(), format!("// keeps: {mark}"));
    let shown = text.lines().nth(3).unwrap_or_default();
    assert!(keeper.kind == kind && shown.ends_with(&comment), "{text}");
    assert_eq!(violation.location(), keeper.location());
}

/// A handle on a block, as a framework's tensor is. It may remember what it was computed from.
#[derive(Clone)]
struct Tensor(#[expect(dead_code)] std::sync::Arc<(Vec<u8>, Vec<Tensor>)>);

impl Tensor {
    fn new(bytes: usize) -> Self {
        Self::from_operands(bytes, Vec::new())
    }

    fn from_operands(bytes: usize, operands: Vec<Self>) -> Self {
        std::hint::black_box(Self((vec![1; bytes], operands).into()))
    }
}
