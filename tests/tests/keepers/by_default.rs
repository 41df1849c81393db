//! In a `#[guarded_test]`, keepers are on unless the variable says no, and change no verdict.

use std::collections::LinkedList;
use std::hint::black_box;

use gpu_guard::KeeperKind::Collection;
use gpu_guard::{Layer, Rule, Source, Threads, guarded_test, steady_state};
use gpu_guard_tests::child::{self, in_child, this_binary};
use gpu_guard_tests::verdict::*;

use crate::{ON, Tensor, assert_keeps, collecting, only, run};

#[guarded_test]
#[ignore = "it fails, and the next test runs it"]
fn leaks() {
    let mut kept = Vec::new();
    #[steady_state(rule = "no_growth")]
    for step in 0..20 {
        let loss = Tensor::new(MIB);
        if step > 4 {
            kept.push(loss); // keeps: first
        }
    }
}

#[test]
fn the_first_failure_has_the_line_to_edit_unless_keepers_are_turned_off() {
    let said = |variables: &[(&str, &str)]| {
        let mut command = this_binary();
        command.args(["by_default::leaks", "--exact", "--ignored"]);
        let ran = child::run(command.envs(variables.iter().copied()));
        assert_eq!(ran.code, Some(101), "{ran:#?}");
        assert_says(&ran.stdout, &["memory grew by 1.00 MiB", "step 6)"]);
        ran.stdout
    };
    assert_says(&said(&[]), &["// keeps: first"]);
    let without = said(&[(ON.0, "0")]);
    assert!(!without.contains("// keeps: first"), "{without}");
    assert_says(&without, &["`GPU_GUARD_KEEPERS=1`"]);
}

#[guarded_test]
fn a_leak_has_its_keeper_and_the_same_sites() {
    let mut kept = Vec::new();
    let report = run(|_| kept.push(Tensor::new(32 * KIB))); // keeps: default
    assert_keeps(only(&report), Collection, "default");
    assert_eq!(only(&report).sites.len(), 1);
    assert_eq!(report.watched, [Source::Heap]);
}

#[guarded_test]
fn small_blocks_are_not_judged_under_strict_and_no_growth() {
    for rule in [Rule::Strict, Rule::NoGrowth] {
        let (guard, mut log) = (collecting(rule).threshold(1).build(), LinkedList::new());
        (0..50).for_each(|_| guard.step(|| log.push_back(black_box([1u8; 2000]))));
        assert_silent(&guard.finish());
    }
}

#[guarded_test]
fn a_leak_of_small_blocks_is_judged_by_their_sum_and_has_its_keeper() {
    let guard = collecting(Rule::NoLeak).threads(Threads::All).build();
    let mut index = LinkedList::new();
    for _ in 0..100 {
        guard.step(|| {
            let embedding = black_box(vec![0.5f32; 512]);
            index.push_back(embedding); // keeps: sum
        });
    }
    let report = guard.finish();
    assert_eq!(only(&report).place.layer, Layer::SmallBlocks);
    assert_keeps(only(&report), Collection, "sum");
    assert!(!report.to_string().contains("no backtrace"), "{report}");
}

#[guarded_test]
fn a_slow_log_is_no_leak() {
    let guard = collecting(Rule::NoLeak).threads(Threads::All).build();
    let mut log = Vec::new();
    (0..1000).for_each(|step| guard.step(|| log.push(format!("{step:100}"))));
    assert_silent(&guard.finish());
}

#[guarded_test]
fn keepers_give_way_in_a_test_that_does_little_but_allocate() {
    let finds_keeper = |round: u64| {
        (0..10_000 * round).for_each(|it| drop(black_box(Box::new(it))));
        let mut kept = Vec::new();
        let report = run(|_| kept.push(Tensor::new(32 * KIB)));
        let asks = only(&report).to_string().contains("`GPU_GUARD_KEEPERS=1`");
        assert_eq!(asks, only(&report).keepers.is_empty(), "{report}");
        !asks
    };
    assert!((0..100).any(|round| !finds_keeper(round)));
}

#[test]
fn a_program_that_a_guarded_test_starts_has_no_keepers() {
    let ran = in_child(&[("GPU_GUARD_CHILD_OF", "0")], || {
        let mut kept = Vec::new();
        let report = run(|_| kept.push(Tensor::new(32 * KIB)));
        assert_eq!(only(&report).keepers, []);
    });
    assert!(ran.succeeded(), "{}", ran.stderr);
}
