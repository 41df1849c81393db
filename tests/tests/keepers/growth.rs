//! The line to edit under `no_growth`, whose verdict comes before a keeper can show.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_guard::KeeperKind::{Chain, Collection};
use gpu_guard::{Guard, Report, Rule, Threads, guarded, steady_state};
use gpu_guard_tests::child::{Ran, in_child};
use gpu_guard_tests::program::{report, text};
use gpu_guard_tests::verdict::*;

use crate::{ON, Tensor, assert_keeps, collecting, only, with_keepers};

#[path = "vendor/models-stand-in/src/lib.rs"]
mod models;
#[path = "vendor/tensors-stand-in/src/lib.rs"]
mod tensors;

/// From its fourth step on, it keeps a tensor that a ring holds for a while too.
#[derive(Default)]
struct Trainer {
    steps: usize,
    recent: VecDeque<Tensor>,
    kept: Vec<Tensor>,
}

impl Trainer {
    #[steady_state(rule = "no_growth")]
    fn step(&mut self) {
        self.steps += 1;
        eprintln!("in step {}", self.steps);
        let loss = Tensor::new(MIB);
        self.recent.clear();
        self.recent.push_back(loss.clone());
        if self.steps >= 4 {
            self.kept.push(loss); // keeps: late
        }
    }
}

/// Runs `body` with a trace, and checks that it fails with one report, which a replay gives too.
fn assert_fails_and_replays(body: impl FnOnce()) -> Ran {
    let traces = tempfile::tempdir().unwrap();
    let ran = in_child(&[ON, ("GPU_GUARD_TRACE", text(traces.path()))], body);
    assert_eq!(ran.code, Some(101), "{ran:#?}");
    assert_eq!(ran.stderr.matches("memory grew by").count(), 1, "{ran:#?}");
    let replay = report(traces.path(), &[]);
    let lines = replay.stdout.lines().take_while(|it| !it.is_empty());
    assert_says(&replay.stdout, &["memory grew by 1.00 MiB", "step 5)"]);
    let first = Vec::from_iter(lines).join("\n");
    assert!(ran.stderr.contains(&first), "{first}\n{}", ran.stderr);
    ran
}

#[test]
fn growth_waits_until_its_keeper_shows_and_no_longer() {
    let ran = assert_fails_and_replays(|| {
        let mut trainer = Trainer::default();
        (0..50).for_each(|_| trainer.step());
    });
    assert_says(
        &ran.stderr,
        &["// keeps: late", "keeps something from each"],
    );
    assert!(!ran.stderr.contains("in step 7"), "{}", ran.stderr);
}

#[test]
fn growth_that_waits_is_told_when_the_guard_ends() {
    #[guarded]
    fn train() {
        let mut trainer = Trainer::default();
        (0..5).for_each(|_| trainer.step());
        eprintln!("after the loop");
    }
    let ran = assert_fails_and_replays(train);
    assert_says(&ran.stderr, &["after the loop", "panicked", "too weak"]);
}

#[test]
fn growth_that_waits_is_told_at_an_exit() {
    let ran = assert_fails_and_replays(|| {
        let mut trainer = Trainer::default();
        (0..5).for_each(|_| trainer.step());
        std::process::exit(0);
    });
    assert_says(&ran.stderr, &["exits with status 101"]);
}

#[test]
fn growth_that_waits_is_told_in_a_panic_of_the_programs() {
    #[guarded]
    fn train() {
        let mut trainer = Trainer::default();
        (0..5).for_each(|_| trainer.step());
        panic!("no more data");
    }
    assert_says(&assert_fails_and_replays(train).stderr, &["no more data"]);
}

#[test]
fn growth_with_no_keeper_waits_five_steps() {
    with_keepers(|| {
        let guard = Guard::builder().rule(Rule::NoGrowth).build();
        let mut table = None;
        let panics_in = (1..50).find(|&step| {
            let work = || _ = (step == 4).then(|| table.insert(Tensor::new(2 * MIB)));
            catch_unwind(AssertUnwindSafe(|| guard.step(work))).is_err()
        });
        assert_eq!(panics_in, Some(9));
        assert_eq!(only(&guard.finish()).step, 4);
    });
}

#[inline(never)]
fn op(one: &Tensor, other: &Tensor) -> Tensor {
    Tensor::from_operands(MIB, vec![one.clone(), other.clone()])
}

#[test]
fn a_chain_is_named_where_it_is_carried_and_not_in_the_helper() {
    with_keepers(|| {
        for rule in [Rule::NoGrowth, Rule::NoLeak] {
            let guard = collecting(rule).build();
            let (weights, mut average) = (Tensor::new(MIB), Tensor::new(MIB));
            for _ in 0..20 {
                guard.step(|| {
                    let loss = op(&weights, &Tensor::new(MIB));
                    average = op(&average, &loss); // keeps: average
                });
            }
            assert_keeps(&guard.finish().violations[0], Chain, "average");
        }
    });
}

#[test]
fn a_chain_in_a_method_that_assigns_is_named_there() {
    struct Mean(Tensor);
    impl Mean {
        fn update(mut self, loss: &Tensor) -> Self {
            self.0 = op(&self.0, loss); // keeps: method
            self
        }
    }
    with_keepers(|| {
        let (guard, mut mean) = (collecting(Rule::NoGrowth).build(), Mean(Tensor::new(8)));
        for _ in 0..10 {
            mean = guard.step(|| mean.update(&Tensor::new(8)));
        }
        assert_keeps(only(&guard.finish()), Chain, "method");
    });
}

#[test]
fn a_helper_that_adds_to_a_collection_is_still_named() {
    fn remember(kept: &mut Vec<Tensor>) -> usize {
        kept.push(Tensor::new(MIB)); // keeps: helper
        kept.len()
    }
    with_keepers(|| {
        let (guard, mut kept, mut sum) = (collecting(Rule::NoGrowth).build(), Vec::new(), 0);
        (0..10).for_each(|_| guard.step(|| sum += remember(&mut kept)));
        assert_keeps(only(&guard.finish()), Collection, "helper");
    });
}

fn generate(product: fn()) -> Report {
    let guard = collecting(Rule::NoGrowth).threads(Threads::All);
    let (guard, mut model) = (
        guard.spike(gpu_guard::Spike::Off).build(),
        models::Model::default(),
    );
    for _ in 0..6 {
        guard.step(|| model.forward(product)); // blame: forward
    }
    guard.finish()
}

fn assert_names_the_cat(keepers: &str) {
    let ran = in_child(&[(ON.0, keepers)], || {
        for product in [tensors::matmul, tensors::matmul_on_a_worker] {
            let report = generate(product);
            let violation = only(&report);
            assert_blames(violation, "forward");
            let [cache, scratch, ..] = &violation.sites[..] else {
                panic!("{violation}")
            };
            assert_eq!(
                [cache, scratch].map(|it| it.bytes.get() as usize),
                [128 * KIB, 2 * MIB]
            );
            assert!(cache.frames.iter().any(|it| it.function.ends_with("cat")));
            let said = [
                "`cat` makes a larger block",
                "models-stand-in",
                "make a whole request the step",
            ];
            assert_says(violation, &said);
            let text = violation.to_string();
            assert!(!text.contains("too weak") && !text.contains(ON.0), "{text}");
        }
    });
    assert!(ran.succeeded(), "{}", ran.stderr);
}

#[test]
fn a_librarys_kv_cache_is_named_before_its_scratch_space() {
    assert_names_the_cat("0");
}

#[test]
fn a_librarys_kv_cache_is_named_with_keepers_too() {
    assert_names_the_cat("1");
}
