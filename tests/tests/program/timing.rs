//! `compare` tells the timing of threads from a change to the program. Each run here forces one schedule,
//! so that the tests do not depend on the real one.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::thread;

use gpu_guard::{Guard, Rule, Threads};
use gpu_guard_tests::block;
use gpu_guard_tests::program::{report, text};
use gpu_guard_tests::verdict::{KIB, MIB, assert_says};

use crate::compare::{compare, regressed};
use crate::{Recorded, record};

const STEPS: usize = 16;

/// Does `work` on this thread, or waits for another to do it.
fn on<R: Send>(is_worker: bool, work: impl FnOnce() -> R + Send) -> R {
    match is_worker {
        true => thread::scope(|scope| scope.spawn(work).join().unwrap()),
        false => work(),
    }
}

/// Records `steps`, which can ask whether a word is among `words`.
fn run(words: &str, steps: impl FnOnce(&Guard, &dyn Fn(&str) -> bool)) -> Recorded {
    record(&[("WORDS", words)], || {
        let words = std::env::var("WORDS").unwrap();
        let guard = Guard::builder()
            .rule(Rule::NoLeak)
            .threads(Threads::All)
            .build();
        steps(&guard, &|word| words.split(' ').any(|it| it == word));
        guard.finish();
    })
}

/// A queue of batches, which a `loader` fills or a `writer` empties. If it is `late`, the consumer falls
/// behind in the last step.
fn queue(words: &str) -> Recorded {
    run(words, |guard, is| {
        let (mut queue, size) = (VecDeque::new(), if is("larger") { 2 * MIB } else { MIB });
        for step in 1..=STEPS {
            let depth = if is("deeper") || (is("late") && step == STEPS) {
                4
            } else {
                1
            };
            guard.step(|| {
                on(is("loader"), || {
                    queue.resize_with(depth + 1, || block!(size));
                });
                let _copy = is("copy").then(|| block!(MIB));
                let batch = queue.pop_front();
                on(is("writer"), || drop(batch));
            });
        }
    })
}

#[track_caller]
fn regressions(old: &Recorded, new: &Recorded) -> String {
    let said = compare(old.file(), new.file(), &["--json"]);
    let figures = regressed(&said.json()["places"][0]).join(" ");
    assert_eq!(said.code, i32::from(!figures.is_empty()), "{said:#?}");
    figures
}

#[test]
fn a_queue_that_fills_now_and_then_is_no_regression() {
    let old = queue("loader");
    for (change, figures) in [
        ("late", ""),
        ("deeper", "peak kept"),
        ("larger", "peak kept"),
        ("late copy", "peak allocations"),
    ] {
        let new = queue(&format!("loader {change}"));
        assert_eq!(regressions(&old, &new), figures, "{change}");
    }
}

#[test]
fn a_worker_that_only_frees_counts_too_but_one_thread_has_no_timing() {
    let (old, new) = (queue("writer"), queue("writer late"));
    let baseline = crate::scratch();
    let baseline = baseline.path().join("baseline.json");
    assert_eq!(report(old.file(), &["--baseline", text(&baseline)]).code, 0);
    let said = compare(baseline, new.file(), &[]);
    assert_eq!(said.code, 0, "{said:#?}");
    assert_says(
        &said.stdout,
        &["+3.00 MiB (+150.0%) 3.00 MiB is the timing of threads"],
    );

    assert_eq!(regressions(&queue(""), &queue("late")), "peak kept");
}

#[test]
fn a_pool_whose_threads_overlap_now_and_then_is_no_regression() {
    let pool = |words: &str| {
        run(words, |guard, is| {
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(4)
                .build()
                .unwrap();
            let has_extra = is("extra");
            for step in 1..=STEPS {
                let busy = if is("always") || (is("sometimes") && step % 2 == 0) {
                    4
                } else {
                    1
                };
                let all_at_once = Barrier::new(busy);
                guard.step(|| {
                    pool.broadcast(|thread| {
                        if thread.index() < busy {
                            let _scratch = block!(MIB);
                            all_at_once.wait();
                        }
                        if has_extra && thread.index() == 0 {
                            block!(4 * KIB);
                        }
                    })
                });
            }
        })
    };
    let old = pool("");
    for (change, figures) in [
        ("sometimes", ""),
        ("always", "peak allocations"),
        ("sometimes extra", "allocations"),
    ] {
        assert_eq!(regressions(&old, &pool(change)), figures, "{change}");
    }
}
