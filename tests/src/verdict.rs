//! Runs guarded code and reads what the guard made of it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_guard::{Builder, Check, Guard, OnViolation, Report, Rule, Size, Violation};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A heap block that the optimiser cannot remove. It is a macro so that the caller's line is blamed.
#[macro_export]
macro_rules! block {
    ($bytes:expr) => {
        ::std::hint::black_box(::std::vec::Vec::<u8>::with_capacity($bytes))
    };
}

pub fn collecting(rule: Rule) -> Builder {
    Guard::builder()
        .rule(rule)
        .on_violation(OnViolation::Collect)
}

/// The payload of the panic that `work` must end in.
#[track_caller]
pub fn panic_of<R>(work: impl FnOnce() -> R) -> String {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(_) => panic!("expected a panic"),
        Err(payload) => *payload.downcast().expect("the payload is a `String`"),
    }
}

/// The report of the one guard that `work` runs, and the guard's panic if there was one.
#[track_caller]
pub fn outcome_of<R>(work: impl FnOnce() -> R) -> (Report, Option<String>) {
    let (result, mut reports) = gpu_guard::collect(|| catch_unwind(AssertUnwindSafe(work)));
    let panic = result
        .err()
        .map(|payload| *payload.downcast::<String>().expect("a `String` payload"));
    assert_eq!(reports.len(), 1, "{reports:#?}\n{panic:?}");
    (reports.remove(0), panic)
}

/// The report of the one guard that `work` runs without a panic.
#[track_caller]
pub fn report_of<R>(work: impl FnOnce() -> R) -> Report {
    let (report, panic) = outcome_of(work);
    assert_eq!(panic, None);
    report
}

/// Asserts that the guard judged steps, and had neither an alarm nor a warning.
#[track_caller]
pub fn assert_silent(report: &Report) {
    assert!(
        report.judged_steps > 0 && report.violations.is_empty() && report.notices.is_empty(),
        "{report}"
    );
}

/// Asserts a violation's check, step and figure.
#[track_caller]
pub fn assert_verdict(violation: &Violation, check: Check, step: u64, bytes: usize) {
    let found = (violation.check, violation.step, violation.bytes);
    assert_eq!(
        found,
        (check, step, Size::bytes(bytes as u64)),
        "{violation}"
    );
}

/// Asserts that the blamed line is the one that ends in the comment `// blame: {mark}`.
#[track_caller]
pub fn assert_blames(violation: &Violation, mark: &str) {
    let source = violation
        .sites
        .first()
        .and_then(|site| site.source.as_deref());
    assert!(
        source.is_some_and(|line| line.ends_with(&format!("// blame: {mark}"))),
        "not `{mark}`:\n{violation}"
    );
}

/// Asserts that the text holds each phrase, however its lines are wrapped.
#[track_caller]
pub fn assert_says(text: &impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(unwrapped.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}
