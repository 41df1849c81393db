//! `no_leak` warns in mid-run, once for each leak, and fails at the end only if the growth goes on.
//!
//! Each test is a whole process, whose status and stderr are what its user would see.

use std::collections::HashMap;
use std::hint::black_box;

use gpu_guard::{Guard, NoticeKind, OnViolation, Rule, guarded, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::child::{Ran, in_child};
use gpu_guard_tests::verdict::*;

const PANICKED: Option<i32> = Some(101);

/// This file's name and the number of the line that ends in `// blame: {mark}`.
fn line(mark: &str) -> String {
    let is_marked = |line: &str| line.ends_with(&format!("// blame: {mark}"));
    let index = include_str!("leak_timing.rs").lines().position(is_marked);
    format!("leak_timing.rs:{}", index.expect("a marked line") + 1)
}

/// The process's warnings, of which there must be `N`.
#[track_caller]
fn warnings<const N: usize>(ran: &Ran) -> [&str; N] {
    let lines = ran.stderr.lines();
    let warnings: Vec<_> = lines.filter(|it| it.contains("warning:")).collect();
    (warnings.try_into()).unwrap_or_else(|_| panic!("not {N} warnings:\n{}", ran.stderr))
}

/// The step at which a warning came.
fn step_of(warning: &str) -> u64 {
    let (steps, _) = warning.split_once(')').unwrap();
    steps.rsplit(' ').next().unwrap().parse().unwrap()
}

/// What was printed besides the warnings.
fn verdict(ran: &Ran) -> String {
    let lines = ran.stderr.lines().filter(|it| !it.contains("warning:"));
    lines.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_passes(ran: &Ran) {
    assert_eq!((ran.code, &*verdict(ran)), (Some(0), ""), "{ran:#?}");
}

/// Keeps 128 KiB in each of the steps that `keeps` picks.
#[guarded]
fn serve(steps: u64, keeps: impl Fn(u64) -> bool) {
    let mut kept = Vec::new();
    #[steady_state(rule = "no_leak")]
    for step in 1..=steps {
        if keeps(step) {
            kept.push(block!(128 * KIB)); // blame: served
        }
        if step == steps {
            println!("the last step ran");
        }
    }
}

#[test]
fn a_leak_is_warned_of_once_and_fails_only_at_the_end() {
    let ran = in_child(&[], || serve(13_000, |_| true));
    let [warning] = warnings(&ran);
    let rate = "has gained 128 KiB a step on the heap (steps 1 to 1024)";
    assert_says(&warning, &[rate, &line("served")]);
    assert_eq!(ran.code, PANICKED);
    assert_says(&ran.stdout, &["the last step ran"]);
    assert_says(&verdict(&ran), &["128 KiB a step leaks", &line("served")]);
}

#[test]
fn a_leak_from_step_one_million_is_soon_warned_of_and_fails() {
    let ran = in_child(&[], || serve(1_010_000, |step| step >= 1_000_000));
    let [warning] = warnings(&ran);
    assert_says(&warning, &["128 KiB a step", &line("served")]);
    assert!(
        (1_000_000..1_006_000).contains(&step_of(warning)),
        "{warning}"
    );
    assert_eq!(ran.code, PANICKED);
    assert_says(&verdict(&ran), &["128 KiB a step leaks", &line("served")]);
}

#[test]
fn a_cache_that_fills_late_passes() {
    let fills = |step| (100_000..105_000).contains(&step);
    let ran = in_child(&[], || serve(120_000, fills));
    let [_] = warnings(&ran);
    assert_passes(&ran);
}

#[test]
fn a_line_whose_cache_has_filled_is_warned_of_again_when_it_leaks() {
    let ran = in_child(&[], || {
        serve(60_000, |step| !(1500..50_000).contains(&step))
    });
    let [cache, leak] = warnings(&ran);
    assert_eq!(step_of(cache), 1024);
    assert!((50_000..56_000).contains(&step_of(leak)), "{leak}");
    // Its start is known only to within 64 steps.
    assert_says(&leak, &["127 KiB a step", &line("served")]);
    assert_eq!(ran.code, PANICKED);
}

#[test]
fn a_small_leak_is_named_once_the_caches_that_hid_it_have_filled() {
    #[guarded]
    fn start_up() {
        let mut kept = Vec::with_capacity(10_000);
        #[steady_state(rule = "no_leak")]
        for step in 1..=4500 {
            if step <= 1500 {
                kept.push(helper(64 * KIB));
                kept.push(helper(64 * KIB));
                kept.push(helper(64 * KIB));
            }
            kept.push(block!(8 * KIB)); // blame: hidden
        }
    }
    let ran = in_child(&[], start_up);
    let [caches, leak] = warnings(&ran);
    assert_says(&caches, &["200 KiB a step", "and at 1 other site"]);
    assert_says(&leak, &["8.00 KiB a step", "to 2048)", &line("hidden")]);
    assert_eq!(ran.code, PANICKED);
}

#[test]
fn a_long_cycle_is_no_late_leak() {
    #[guarded]
    fn generate() {
        let mut _cache = Vec::new();
        #[steady_state(rule = "no_leak")]
        for step in 0..38_000 {
            _cache = block!(4 * KIB + step % 10_000 * 1024);
        }
    }
    let ran = in_child(&[], generate);
    let [first_cycle] = warnings(&ran);
    assert!(step_of(first_cycle) < 10_000, "{first_cycle}");
    assert_passes(&ran);
}

#[inline(never)]
fn helper(bytes: usize) -> Vec<u8> {
    black_box(block!(bytes)) // blame: helper
}

/// How the second of two leaks gets its blocks, from step 6,000 on.
#[derive(Clone, Copy)]
enum Second {
    OwnLine,
    SameHelper,
    /// It frees them again.
    Healthy,
}

fn warn_of_two(builder: gpu_guard::Builder, second: Second) {
    let builder = builder.rule(Rule::NoLeak).on_violation(OnViolation::Warn);
    let (guard, mut kept) = (builder.build(), Vec::with_capacity(20_000));
    for step in 1..=13_000 {
        guard.step(|| {
            kept.push(helper(256 * KIB)); // blame: first
            match second {
                _ if step < 6000 => {}
                Second::OwnLine => kept.push(block!(128 * KIB)), // blame: own line
                Second::SameHelper => kept.push(helper(128 * KIB)), // blame: same helper
                Second::Healthy => drop(helper(128 * KIB)),
            }
        });
    }
}

#[track_caller]
fn assert_warns_of_both(ran: &Ran, mark: &str) {
    let [first, second] = warnings(ran);
    assert_says(&first, &["256 KiB a step", &line("helper"), &line("first")]);
    assert_says(&second, &["128 KiB a step", &line(mark)]);
    assert_eq!((step_of(first), step_of(second)), (1024, 8192));
    assert_says(&verdict(ran), &["384 KiB a step leaks", &line(mark)]);
    assert_eq!(ran.code, Some(0));
}

#[test]
fn under_warn_a_second_leak_on_its_own_line_is_printed() {
    let ran = in_child(&[], || warn_of_two(Guard::builder(), Second::OwnLine));
    assert_warns_of_both(&ran, "own line");
}

#[test]
fn under_warn_a_second_leak_through_the_same_helper_is_printed() {
    let ran = in_child(&[], || warn_of_two(Guard::builder(), Second::SameHelper));
    assert_warns_of_both(&ran, "same helper");
}

#[test]
fn under_warn_a_second_leak_is_printed_after_patience_has_failed_the_first() {
    let impatient = || Guard::builder().patience(64);
    let ran = in_child(&[], || warn_of_two(impatient(), Second::SameHelper));
    let [] = warnings(&ran);
    let phrases = [
        "256 KiB a step leaks",
        "steps 1 to 64",
        "384 KiB a step leaks",
    ];
    assert_says(&ran.stderr, &phrases);
    assert_says(&ran.stderr, &[&line("same helper")]);
    assert_eq!(ran.code, Some(0));
}

#[test]
fn under_warn_a_healthy_second_caller_is_not_printed() {
    let ran = in_child(&[], || warn_of_two(Guard::builder(), Second::Healthy));
    let [first] = warnings(&ran);
    assert_says(&first, &["256 KiB a step", &line("first")]);
    assert_says(&verdict(&ran), &["256 KiB a step leaks"]);
    assert_eq!(ran.code, Some(0));
}

/// A model whose three tensors each gain 8,400 bytes a step until `last_growing`.
#[guarded]
fn densify(last_growing: usize) {
    let mut points = 20_000;
    let mut tensors: Vec<Vec<f32>> = (0..3).map(|_| vec![0.0; points * 14]).collect();
    #[steady_state(rule = "no_leak")]
    for step in 0..4000 {
        black_box(Vec::<f32>::with_capacity(points * 14));
        if (50..last_growing).contains(&step) && step % 10 == 0 {
            points += 1500;
            for tensor in &mut tensors {
                *tensor = black_box(Vec::with_capacity(points * 14)); // blame: densify
            }
        }
    }
}

#[test]
fn a_model_that_stops_growing_passes() {
    let ran = in_child(&[], || densify(1500));
    assert_says(&warnings::<1>(&ran)[0], &[&line("densify")]);
    assert_passes(&ran);
}

#[test]
fn a_model_that_never_stops_growing_fails() {
    let ran = in_child(&[], || densify(4000));
    assert_eq!(ran.code, PANICKED);
    assert_says(&verdict(&ran), &["24.6 KiB a step leaks", &line("densify")]);
}

#[guarded]
fn fill_cache(keys: u64) {
    let mut cache = HashMap::new();
    #[steady_state(rule = "no_leak")]
    for step in 0..4000 {
        let entry = cache.entry(step % keys);
        entry.or_insert_with(|| block!(128 * KIB)); // blame: cached
    }
}

#[test]
fn a_cache_of_2000_entries_passes() {
    let ran = in_child(&[], || fill_cache(2000));
    assert_says(&warnings::<1>(&ran)[0], &[&line("cached")]);
    assert_passes(&ran);
}

#[test]
fn a_cache_that_never_hits_fails() {
    let ran = in_child(&[], || fill_cache(u64::MAX));
    assert_eq!(ran.code, PANICKED);
    assert_says(&verdict(&ran), &["128 KiB a step leaks", &line("cached")]);
}

#[test]
fn under_collect_growth_that_has_stopped_is_only_a_notice() {
    let ran = in_child(&[], || {
        let builder = Guard::builder().on_violation(OnViolation::Collect);
        let (guard, mut cache) = (builder.rule(Rule::NoLeak).build(), Vec::new());
        for step in 1..=5000 {
            guard.step(|| cache.extend((step <= 2500).then(|| block!(8 * KIB))));
        }
        let stats = guard.stats();
        assert_eq!((stats.leak_warnings, stats.violations), (1, 0));
        let report = guard.finish();
        let kinds: Vec<_> = report.notices.iter().map(|it| it.kind).collect();
        assert_eq!(
            (report.violations, kinds),
            (vec![], vec![NoticeKind::Growing])
        );
    });
    assert_says(&warnings::<1>(&ran)[0], &["8.00 KiB a step"]);
    assert_passes(&ran);
}
