//! `allow`, and the suppressions file.

use std::io::Write;

use gpu_guard::{Check, NoticeKind, Report, Rule, Size, allow};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

#[test]
fn the_later_free_of_an_allowed_block_hides_no_leak() {
    let guard = collecting(Rule::NoGrowth).build();
    let (mut checkpoint, mut kept) = (None, Vec::new());
    (0..3).for_each(|_| guard.step(|| checkpoint = Some(allow("checkpoint", || block!(64 * MIB)))));
    guard.step(|| {
        checkpoint = None;
        kept.push(block!(2 * MIB));
    });
    assert_verdict(&guard.finish().violations[0], Check::Growth, 4, 2 * MIB);
}

#[test]
fn allow_nests_and_closes_on_a_panic() {
    let guard = collecting(Rule::Strict).warmup(0).build();
    guard.step(|| {
        allow("outer", || {
            allow("inner", || block!(MIB));
            block!(2 * MIB);
        });
        panic_of(|| allow("failing", || std::panic::panic_any(String::new())));
        block!(4 * MIB);
    });
    let report = guard.finish();
    let allowed: Vec<_> = report
        .allowed
        .iter()
        .map(|each| (&*each.reason, each.bytes))
        .collect();
    assert_eq!(allowed, [("inner", Size::mib(1)), ("outer", Size::mib(2))]);
    assert_verdict(&report.violations[0], Check::Allocation, 1, 4 * MIB);
}

#[test]
fn allow_around_a_step_exempts_it_but_not_a_guard_inside_an_allowed_step() {
    let (outer, inner) = (
        collecting(Rule::Strict).warmup(0).build(),
        collecting(Rule::Strict).warmup(0).build(),
    );
    allow("odd batch", || outer.step(|| block!(MIB)));
    outer.step(|| allow("evaluation", || inner.step(|| block!(2 * MIB))));
    assert_eq!(outer.finish().steps, 1);
    assert_verdict(&inner.finish().violations[0], Check::Allocation, 1, 2 * MIB);
}

#[test]
fn allow_around_a_whole_run_is_no_blind_pass() {
    let train = |guard: gpu_guard::Guard| {
        (0..3).for_each(|_| guard.step(|| drop(block!(MIB))));
        guard.finish()
    };
    let started_inside = allow("pre-training", || train(collecting(Rule::Strict).build()));
    assert_verdict(&started_inside.violations[0], Check::Allocation, 2, MIB);

    let guard = collecting(Rule::Strict).build();
    assert_eq!(
        allow("everything", || train(guard)).notices[0].kind,
        NoticeKind::NoSteadyStep
    );
}

#[inline(never)]
fn vendored_plan(bytes: usize) -> Vec<u8> {
    block!(bytes)
}

fn suppressed(rule: Rule, entries: &str, mut step: impl FnMut(usize)) -> Report {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(entries.as_bytes()).unwrap();
    let guard = collecting(rule).suppressions(file.path()).build();
    (1..=12).for_each(|n| guard.step(|| step(n)));
    guard.finish()
}

const PLAN: &str = "[[allow]]\nframe = 'vendored_plan'\nreason = 'plans are cached'\n";

#[test]
fn a_suppression_excuses_its_allocations_growth_and_spikes() {
    for rule in [Rule::Strict, Rule::NoGrowth] {
        let mut plans = Vec::new();
        assert_silent(&suppressed(rule, PLAN, |_| {
            plans.push(vendored_plan(2 * MIB))
        }));
        assert_silent(&suppressed(rule, PLAN, |step| {
            drop(vendored_plan(step * MIB))
        }));
    }
}

#[test]
fn a_suppression_does_not_hide_a_slow_leak_beside_it() {
    let mut kept = Vec::new();
    let report = suppressed(Rule::NoGrowth, PLAN, |_| {
        kept.push(vendored_plan(8 * MIB));
        kept.push(block!(256 * KIB)); // blame: mine
    });
    assert_verdict(&report.violations[0], Check::Growth, 6, MIB);
    assert_blames(&report.violations[0], "mine");
}

#[test]
fn a_suppression_ends_at_its_cap() {
    let mut plans = Vec::new();
    let entries = format!("{PLAN}max = '10 MiB'\n");
    let report = suppressed(Rule::NoGrowth, &entries, |_| {
        plans.push(vendored_plan(2 * MIB))
    });
    assert_verdict(&report.violations[0], Check::Growth, 6, 8 * MIB);
    assert_says(
        &report.violations[0],
        &["plans are cached", "12.0 MiB is over its cap of 10.0 MiB"],
    );
}

#[test]
fn an_entry_that_no_guard_used_is_reported() {
    let ran = in_child(&[], || {
        let entries = format!("{PLAN}\n[[allow]]\nframe = 'libcudnn'\nreason = 'workspaces'\n");
        let report = suppressed(Rule::Strict, &entries, |_| drop(vendored_plan(MIB)));
        let [notice] = &report.notices[..] else {
            panic!("{report}")
        };
        assert_eq!(notice.kind, NoticeKind::UnusedSuppression);
    });
    assert!(
        ran.succeeded() && !ran.stderr.contains("vendored_plan"),
        "{ran:#?}"
    );
    assert_says(
        &ran.stderr,
        &[
            "the suppression `libcudnn` (workspaces;",
            ":6) excused nothing",
        ],
    );
}

#[test]
fn a_stored_file_of_version_1_keeps_its_meaning() {
    let entries = include_str!("../../fixtures/suppressions/version-1.toml");
    let report = suppressed(Rule::Strict, entries, |_| drop(vendored_plan(MIB)));
    let ([], [scratch, workspaces]) = (&report.violations[..], &report.notices[..]) else {
        panic!("{report}")
    };
    for (notice, entry, line) in [
        (
            scratch,
            "`candle-core-*/src/conv.rs:88` (im2col scratch;",
            ":9)",
        ),
        (workspaces, "`libcudnn` (workspaces;", ":14)"),
    ] {
        assert_eq!(notice.kind, NoticeKind::UnusedSuppression);
        assert_says(&notice.message, &[entry, line]);
    }

    let mut plans = Vec::new();
    let report = suppressed(Rule::NoGrowth, entries, |_| {
        plans.push(vendored_plan(8 * MIB))
    });
    assert_verdict(&report.violations[0], Check::Growth, 9, 56 * MIB);
    assert_says(
        &report.violations[0],
        &["plans are cached", "72.0 MiB is over its cap of 64.0 MiB"],
    );
}
