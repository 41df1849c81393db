//! Leaks that `no_leak` must catch with no other option.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use gpu_guard::{Check, Memory, NoticeKind, Violation, guarded, steady_state};
use gpu_guard_tests::verdict::*;

use crate::{Buffer, Device};

cases!(
    a_best_fit_pool_keeps_each_buffer_that_it_outgrew,
    a_metric_of_an_inner_loop_is_never_reset,
    staging_buffers_wait_for_a_submit_that_never_comes,
    one_request_in_ten_is_cancelled_and_stays_in_the_table,
    the_loss_of_each_epochs_first_step_is_kept,
    the_validation_loss_is_kept_between_two_runs_of_the_loop,
    one_session_in_five_is_abandoned,
    one_vec_of_metrics_is_extended_by_each_request,
    a_kv_cache_is_never_cleared,
    a_queue_is_drained_more_slowly_than_it_fills,
    a_small_leak_lies_beneath_large_churn,
    a_leak_starts_late,
    the_twenty_sites_of_a_kept_graph_make_one_report,
    workers_keep_memory_between_the_steps,
);

/// A leak in a run of this many steps is warned of on the way.
const FIRST_LOOK: u64 = 1024;

/// The one leak that `run` panics with, which must be at the marked line.
#[track_caller]
pub fn leak_at<R>(mark: &str, run: impl FnOnce() -> R) -> Violation {
    #[guarded]
    fn as_one_run<R>(run: impl FnOnce() -> R) -> R {
        run()
    }
    let (report, panic) = outcome_of(|| as_one_run(run));
    let ([violation], Some(panic)) = (&report.violations[..], panic) else {
        panic!("not one leak with a panic: {report}")
    };
    println!("{violation}");
    assert_eq!(panic, violation.to_string());
    assert_eq!(
        (violation.check, violation.place.memory),
        (Check::Leak, Device::MEMORY)
    );
    assert_blames(violation, mark);
    let leak = violation.leak.unwrap();
    assert_eq!(
        leak.steps_until_full.is_some(),
        Device::MEMORY == Memory::Device
    );
    let notices: Vec<_> = report.notices.iter().map(|it| it.kind).collect();
    let warning = (report.steps >= FIRST_LOOK).then_some(NoticeKind::Growing);
    assert_eq!(notices, warning.as_slice(), "{report}");
    assert!(!panic.contains("tensor"), "nothing here is one");
    violation.clone()
}

/// The same for a leak of about this rate.
#[track_caller]
pub fn leak_of<R>(mark: &str, bytes_per_step: usize, run: impl FnOnce() -> R) -> Violation {
    let violation = leak_at(mark, run);
    let ratio = violation.leak.unwrap().bytes_per_step.get() as f64 / bytes_per_step as f64;
    assert!(
        (0.7..1.4).contains(&ratio),
        "the rate is {ratio} times the true one"
    );
    violation
}

#[guarded]
fn a_best_fit_pool_keeps_each_buffer_that_it_outgrew(device: &Device) {
    let violation = leak_of("scratch", 3 * MIB / 2 / 4, || {
        let mut free: Vec<(usize, Buffer)> = Vec::new();
        #[steady_state(rule = "no_leak")]
        for step in 0..200 {
            let size = MIB + step / 4 * 20 * KIB;
            let scratch = match free.iter().position(|(fits, _)| *fits >= size) {
                Some(index) => free.swap_remove(index),
                None => (size, alloc!(device, size)), // blame: scratch
            };
            free.push(scratch);
        }
    });
    assert_eq!(violation.sites.len(), 1);
    assert_says(
        &violation,
        &[
            "freed none of its 50 blocks, and they grow in size",
            "outgrown",
        ],
    );
}

#[guarded]
fn a_metric_of_an_inner_loop_is_never_reset(device: &Device) {
    let validate = |resets: bool| {
        let mut metric = Vec::new();
        for _ in 0..10 {
            if resets {
                metric.clear();
            }
            #[steady_state(rule = "no_leak")]
            for _ in 0..6 {
                let _hidden = alloc!(device, 8 * MIB);
                metric.push(alloc!(device, 2 * MIB)); // blame: metric
            }
        }
    };
    let violation = leak_of("metric", 2 * MIB, || validate(false));
    assert_says(&violation, &["2.00 MiB a step leaks", "steps 1 to 60"]);
    assert_silent(&report_of(|| validate(true)));
}

#[guarded]
fn staging_buffers_wait_for_a_submit_that_never_comes(device: &Device) {
    let violation = leak_of("staging", 256 * KIB, || {
        let mut pending = Vec::new();
        #[steady_state(rule = "no_leak")]
        for _ in 0..40 {
            pending.push(alloc!(device, 256 * KIB)); // blame: staging
        }
    });
    assert_says(&violation, &["it has freed none of its 40 blocks"]);
}

#[guarded]
fn one_request_in_ten_is_cancelled_and_stays_in_the_table(device: &Device) {
    let violation = leak_of("request", MIB, || {
        let (mut table, mut rng) = (HashMap::with_capacity(512), Rng::with_seed(1));
        #[steady_state(rule = "no_leak")]
        for request in 0..300i32 {
            table.insert(request, alloc!(device, rng.usize(4..=16) * MIB)); // blame: request
            if request % 10 != 7 {
                table.remove(&(request - 3));
            }
        }
    });
    assert_says(
        &violation,
        &["others stay far longer", "a cancelled request"],
    );
}

#[guarded]
fn the_loss_of_each_epochs_first_step_is_kept(device: &Device) {
    leak_of("loss", 4 * MIB / 20, || {
        let mut losses = Vec::new();
        for _ in 0..10 {
            #[steady_state(rule = "no_leak")]
            for batch in 0..20 {
                let loss = alloc!(device, 4 * MIB); // blame: loss
                if batch == 0 {
                    losses.push(loss);
                }
            }
        }
    });
}

#[guarded]
fn the_validation_loss_is_kept_between_two_runs_of_the_loop(device: &Device) {
    leak_of("validation", 4 * MIB / 20, || {
        let mut losses = Vec::new();
        for _ in 0..10 {
            #[steady_state(rule = "no_leak")]
            for _ in 0..20 {
                let _hidden = alloc!(device, 8 * MIB);
            }
            losses.push(alloc!(device, 4 * MIB)); // blame: validation
        }
    });
}

#[guarded]
fn one_session_in_five_is_abandoned(device: &Device) {
    // A session takes six turns, and an abandoned one leaves after about half of them.
    leak_of("session", 3 * 64 * KIB / 27, || {
        let (mut active, mut abandoned) = (VecDeque::new(), Vec::new());
        let mut numbers = 0..;
        #[steady_state(rule = "no_leak")]
        for _ in 0..300 {
            let resumed = (active.len() == 8).then(|| active.pop_front().unwrap());
            let (number, turn, _old): (u32, usize, Option<Buffer>) =
                resumed.unwrap_or_else(|| (numbers.next().unwrap(), 0, None));
            let cache = alloc!(device, (turn + 1) * 64 * KIB); // blame: session
            match (number % 5, turn) {
                (4, 2) => abandoned.push(cache),
                (_, 5) => {}
                _ => active.push_back((number, turn + 1, Some(cache))),
            }
        }
    });
}

#[guarded]
fn one_vec_of_metrics_is_extended_by_each_request(device: &Device) {
    let violation = leak_of("extend", 4 * KIB, || {
        let (mut capacity, mut _metrics) = (0, None);
        #[steady_state(rule = "no_leak")]
        for request in 1..=300 {
            if request * 4 * KIB > capacity {
                capacity = (2 * capacity).max(4 * KIB);
                _metrics = Some(alloc!(device, capacity)); // blame: extend
            }
        }
    });
    assert_says(&violation, &["as a filling `Vec` does"]);
}

#[guarded]
fn a_kv_cache_is_never_cleared(device: &Device) {
    let violation = leak_of("concatenate", 64 * KIB, || {
        let mut _cache = None;
        #[steady_state(rule = "no_leak")]
        for token in 1..=100 {
            _cache = Some(alloc!(device, token * 64 * KIB)); // blame: concatenate
        }
    });
    assert_says(&violation, &["ever larger ones"]);
}

#[guarded]
fn a_queue_is_drained_more_slowly_than_it_fills(device: &Device) {
    let violation = leak_of("queue", MIB / 4, || {
        let mut queue = VecDeque::with_capacity(128);
        #[steady_state(rule = "no_leak")]
        for step in 0..200 {
            queue.push_back(alloc!(device, MIB)); // blame: queue
            if step % 4 != 0 {
                queue.pop_front();
            }
        }
    });
    assert_says(&violation, &["more arrive than leave"]);
}

#[guarded]
fn a_small_leak_lies_beneath_large_churn(device: &Device) {
    let violation = leak_of("small", 4 * KIB, || {
        let (mut history, mut _last, mut rng) = (Vec::with_capacity(100), None, Rng::with_seed(2));
        #[steady_state(rule = "no_leak")]
        for _ in 0..100 {
            _last = Some(alloc!(device, rng.usize(1..100) * MIB));
            history.push(alloc!(device, 4 * KIB)); // blame: small
        }
    });
    assert_eq!(violation.sites.len(), 1);
}

#[guarded]
fn a_leak_starts_late(device: &Device) {
    let violation = leak_of("late", 64 * KIB, || {
        let mut kept = Vec::with_capacity(1000);
        #[steady_state(rule = "no_leak")]
        for step in 1..=3000 {
            let block = alloc!(device, 64 * KIB); // blame: late
            if step > 1200 {
                kept.push(block);
            }
        }
    });
    assert_eq!(violation.step, 3000, "it fails only at the end");
    assert!(violation.leak.unwrap().since_step.abs_diff(1201) <= 64);
}

#[guarded]
fn the_twenty_sites_of_a_kept_graph_make_one_report(device: &Device) {
    fn stage(device: &Device, depth: usize, graph: &mut Vec<Buffer>) {
        graph.push(alloc!(device, 8 * KIB));
        match depth {
            1 => graph.push(alloc!(device, 16 * KIB)), // blame: layer
            _ => std::hint::black_box(next_stage)(device, depth - 1, graph),
        }
        std::hint::black_box(depth);
    }
    fn next_stage(device: &Device, depth: usize, graph: &mut Vec<Buffer>) {
        stage(device, depth, graph);
        std::hint::black_box(depth);
    }
    let violation = leak_of("layer", (19 * 8 + 16) * KIB, || {
        let mut graphs = Vec::with_capacity(1000);
        #[steady_state(rule = "no_leak")]
        for _ in 0..30 {
            stage(device, 19, &mut graphs);
        }
    });
    assert_eq!(violation.sites.len(), 20);
}

#[guarded]
fn workers_keep_memory_between_the_steps(device: &Device) {
    let violation = leak_of("workspace", 8 * MIB / 20, || {
        let mut kept = Vec::new();
        for _ in 0..10 {
            #[steady_state(rule = "no_leak")]
            for _ in 0..20 {}
            std::thread::scope(|scope| {
                let work = || kept.push(alloc!(device, 8 * MIB)); // blame: workspace
                let thread = std::thread::Builder::new().name("eval".into());
                thread.spawn_scoped(scope, work).unwrap();
            });
        }
    });
    assert_says(&violation, &["thread `eval`"]);
}
