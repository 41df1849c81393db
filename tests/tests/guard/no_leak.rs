//! When `no_leak` gives its verdict, what it spans, and how it meets the other options.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_guard::{
    Builder, Guard, NoticeKind, OnViolation, Report, Rule, Size, guarded, guarded_test,
    steady_state,
};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

fn no_leak() -> Builder {
    Guard::builder().rule(Rule::NoLeak)
}

/// Keeps 8 KiB in each step for which `leaks` holds.
fn run(builder: Builder, steps: u64, leaks: impl Fn(u64) -> bool) -> Report {
    let (mut kept, guard) = (Vec::with_capacity(5000), builder.build());
    for step in 1..=steps {
        guard.step(|| kept.extend(leaks(step).then(|| block!(8 * KIB))));
    }
    drop(kept);
    guard.finish()
}

fn collecting() -> Builder {
    no_leak().on_violation(OnViolation::Collect)
}

#[test]
fn finish_panics_though_the_blocks_were_freed_after_the_last_step() {
    let panic = panic_of(|| run(no_leak(), 40, |_| true));
    assert_says(
        &panic,
        &["8.00 KiB a step leaks on the heap", "steps 1 to 40"],
    );
}

#[test]
fn verdicts_come_at_patience_and_each_doubling_and_keep_the_latest_figures() {
    let report = run(collecting().patience(20), 100, |_| true);
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!((leak.step, leak.last_step, leak.count), (20, 100, 4));
    assert_eq!(leak.bytes, Size::kib(98 * 8));
    let at_a_doubling = run(collecting().patience(20), 40, |_| true);
    assert_eq!(at_a_doubling.violations[0].count, 2);
}

#[test]
#[guarded]
fn the_attribute_takes_patience() {
    let mut kept = Vec::with_capacity(100);
    panic_of(|| {
        #[steady_state(rule = "no_leak", patience = 32)]
        loop {
            kept.push(block!(8 * KIB));
        }
    });
    assert_eq!(kept.len(), 32);
}

#[test]
fn fifteen_steps_are_too_few_and_say_so() {
    let report = run(no_leak(), 15, |_| true);
    assert_eq!(
        (report.judged_steps, report.notices[0].kind),
        (0, NoticeKind::NoSteadyStep)
    );
    assert_says(&report, &["it ran 15 steps, and judging starts at step 16"]);
    assert_eq!(run(collecting(), 16, |_| true).violations.len(), 1);
}

#[tokio::test]
async fn steps_that_all_overlap_the_warm_up_say_so() {
    let guard = Arc::new(no_leak().build());
    let all_begun = Arc::new(tokio::sync::Barrier::new(20));
    let request = |(guard, all_begun): (Arc<Guard>, Arc<tokio::sync::Barrier>)| async move {
        guard.step_async(all_begun.wait()).await;
    };
    let requests = vec![(guard.clone(), all_begun); 20]
        .into_iter()
        .map(request);
    tokio::task::JoinSet::from_iter(requests).join_all().await;
    let report = Arc::into_inner(guard).unwrap().finish();
    assert_says(
        &report,
        &["it ran 20 steps, but each began before the warm-up"],
    );
}

#[test]
fn the_threshold_is_a_sites_least_gain() {
    assert_silent(&run(no_leak().threshold(Size::mib(1)), 100, |_| true));
    assert_silent(&run(no_leak(), 60, |step| step % 10 == 0));
    assert_eq!(
        run(collecting(), 100, |step| step % 10 == 0)
            .violations
            .len(),
        1
    );
}

#[test]
fn a_warm_up_is_left_out_and_steps_keep_their_numbers() {
    assert_silent(&run(no_leak().warmup(80), 100, |step| step <= 80));
    let report = run(collecting().warmup(50), 100, |_| true);
    assert_eq!(report.violations[0].leak.unwrap().since_step, 51);
}

#[test]
fn rearming_in_each_epoch_hides_nothing() {
    let (mut kept, guard) = (Vec::with_capacity(100), collecting().build());
    for _ in 0..10 {
        guard.rearm();
        (0..10).for_each(|_| guard.step(|| kept.push(block!(8 * KIB))));
    }
    assert_eq!(guard.finish().violations.len(), 1);
}

#[test]
#[guarded]
fn a_leak_between_the_steps_of_two_loops_is_told_once_and_can_be_allowed() {
    let train = |allows: bool| {
        let mut checkpoints = Vec::new();
        for _ in 0..10 {
            #[steady_state(rule = "no_leak", on_violation = "collect")]
            for _ in 0..10 {}
            #[steady_state(rule = "no_leak", on_violation = "collect")]
            for _ in 0..4 {}
            let mut save = || checkpoints.push(block!(MIB));
            if allows {
                gpu_guard::allow("checkpoint", save)
            } else {
                save()
            }
        }
    };
    for (allows, leaks) in [(false, [0, 1]), (true, [0, 0])] {
        let ((), reports) = gpu_guard::collect(|| train(allows));
        let found = reports.iter().map(|it| (it.steps, it.violations.len()));
        assert_eq!(found.collect::<Vec<_>>(), [(100, leaks[0]), (40, leaks[1])]);
    }
}

#[test]
fn a_guard_that_ends_with_its_thread_prints_its_verdict_and_fails_the_process() {
    #[steady_state(rule = "no_leak")]
    fn step() {
        std::mem::forget(block!(8 * KIB));
    }
    let ran = in_child(&[], || {
        std::thread::spawn(|| (0..40).for_each(|_| step()))
            .join()
            .unwrap()
    });
    assert_eq!(ran.code, Some(101), "{ran:#?}");
    assert_says(
        &ran.stderr,
        &["8.00 KiB a step leaks", "exits with status 101"],
    );
}

#[guarded_test]
#[should_panic = "8.00 KiB a step leaks"]
fn an_async_server_fails_when_its_guarded_call_returns() {
    #[guarded]
    async fn serve() {
        let mut kept = Vec::with_capacity(100);
        #[steady_state(rule = "no_leak")]
        for _ in 0..40 {
            tokio::task::yield_now().await;
            kept.push(block!(8 * KIB));
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(serve());
}

#[test]
fn a_gauge_is_judged_as_one_site_less_what_is_allowed() {
    let run = |size: Option<&str>| {
        let used = Arc::new(AtomicU64::new(0));
        let read = used.clone();
        let _gauge = gpu_guard::gauge("pool", move || read.load(Relaxed));
        let guard = collecting().build();
        let keep = || used.fetch_add(1 << 20, Relaxed);
        for _ in 0..100 {
            guard.step(|| {
                size.map_or_else(keep, |size| gpu_guard::allow_up_to("cache", size, keep))
            });
        }
        guard.finish()
    };
    assert_says(&run(None), &["1.00 MiB a step leaks in the gauge `pool`"]);
    assert_silent(&run(Some("100 MiB")));
    assert_eq!(run(Some("20 MiB")).violations.len(), 1);
}

#[test]
fn hooks_that_each_epoch_makes_anew_take_over_from_the_last() {
    #[guarded]
    fn train() {
        let [queued, used] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        for _ in 0..20 {
            let (from, to, read) = (queued.clone(), used.clone(), used.clone());
            let _steady = gpu_guard::gauge("pool", || 1 << 30);
            let _leaking = gpu_guard::gauge("pool", move || read.load(Relaxed));
            let _flush = gpu_guard::flush(move || to.store(from.load(Relaxed), Relaxed));
            #[steady_state(rule = "no_leak")]
            for _ in 0..5 {
                queued.fetch_add(1 << 20, Relaxed);
            }
        }
    }
    assert_says(
        &panic_of(train),
        &[
            "1.00 MiB a step leaks in the gauge `pool`",
            "steps 1 to 100",
        ],
    );
}

#[test]
fn freed_blocks_make_room_within_allow_up_to() {
    let (mut _last, guard) = (None, Guard::builder().build());
    for _ in 0..20 {
        guard.step(|| {
            _last = Some(gpu_guard::allow_up_to("latest", 4 << 20, || {
                block!(2 * MIB)
            }))
        });
    }
    assert_silent(&guard.finish());
}

#[test]
fn a_bad_size_names_the_call_and_the_cause() {
    let panic = panic_of(|| gpu_guard::allow_up_to("cache", "2 gallons", || ()));
    assert_says(&panic, &["`allow_up_to(\"cache\", …)`", "gallons"]);
}

#[test]
fn help_under_no_growth_says_only_what_the_evidence_shows() {
    fn copy(size: usize) -> Vec<u8> {
        block!(size)
    }
    let no_growth = || collecting().rule(Rule::NoGrowth).build();

    let (mut copies, guard) = (Vec::with_capacity(100), no_growth());
    for _ in 0..3 {
        guard.step(|| copies.extend((1..=12).map(|layer| copy(layer * 64 * KIB))));
    }
    let text = guard.finish().to_string();
    assert_says(
        &text,
        &[
            "look for a collection",
            "`rule = \"no_leak\"`",
            "allow_up_to",
        ],
    );
    assert!(
        !text.contains("keyed by size") && !text.contains("tensor"),
        "{text}"
    );

    let guard = no_growth();
    (0..2).for_each(|_| guard.step(|| drop(copy(2 * MIB))));
    guard.step(|| copies.push(copy(2 * MIB)));
    assert_says(
        &guard.finish(),
        &["this line, through another caller, allocated 2.00 MiB there too"],
    );
}
