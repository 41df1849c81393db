//! `watch = "adaptive"` takes stacks only while the totals are under suspicion.

use std::collections::VecDeque;

use gpu_guard::{Check, Guard, Layer, NoticeKind, Report, Rule, Source, Watch};
use gpu_guard_tests::verdict::*;

use super::calls::*;

#[collapse_debuginfo(yes)]
macro_rules! pooled {
    ($bytes:expr) => {{
        let mut block = 0;
        ok(unsafe {
            cudarc::driver::sys::cuMemAllocAsync(&mut block, $bytes, std::ptr::null_mut())
        });
        block
    }};
}

fn give_back(block: u64) {
    ok(unsafe { cudarc::driver::sys::cuMemFreeAsync(block, std::ptr::null_mut()) });
}

/// Runs `step` beside a held-over result. Its size varies, if the rule allows that.
fn serve(rule: Rule, steps: usize, mut step: impl FnMut(usize, &Guard)) -> Report {
    use_device(0);
    let guard = no_growth().rule(rule).watch(Watch::Adaptive).build();
    let (mut last, mut rng) = (pooled(SIZE), fastrand::Rng::with_seed(1));
    for number in 1..=steps {
        guard.step(|| {
            let size = if rule == Rule::NoLeak {
                rng.usize(1..=16) * MIB
            } else {
                SIZE
            };
            give_back(std::mem::replace(&mut last, pooled(size)));
            step(number, &guard);
        });
    }
    guard.finish()
}

fn is_cupti_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .contains("/libcupti.so")
}

driver_test! {
    fn a_healthy_server_never_loads_cupti() {
        let mut cache = VecDeque::new();
        let report = serve(Rule::NoLeak, 10_000, |_, _| {
            cache.push_back(pooled(256 * KIB));
            cache.drain(..cache.len().saturating_sub(300)).for_each(give_back);
        });
        assert_silent(&report);
        assert_eq!(report.watched, [Source::Counters]);
        assert_silent(&serve(Rule::NoGrowth, 1000, |_, _| ()));
        assert!(!is_cupti_loaded());
    }
}

driver_test! {
    fn a_leak_from_step_5000_is_named_and_then_no_more_stacks_are_taken() {
        let report = serve(Rule::NoLeak, 9000, |step, guard| {
            if step >= 5000 {
                pooled!(64 * KIB); // blame: late
            }
            match step {
                5000 => assert!(!is_cupti_loaded()),
                9000 => assert!((60_000..70_000).contains(&guard.stats().leak_per_step.get())),
                _ => {}
            }
        });
        let [leak] = &report.violations[..] else { panic!("{report}") };
        assert_blames(leak, "late");
        assert_says(leak, &["64.0 KiB a step leaks on cuda:0", "so stacks were taken from step"]);
        assert!(leak.count == 1 && (6000..7000).contains(&leak.step), "{report}");
        let seen = report.usage.iter().find(|it| it.place == leak.place).unwrap();
        assert!(seen.peak.get() < (1500 * 64 * KIB) as u64 && seen.live.get() == 0, "{report}");
    }
}

driver_test! {
    fn what_a_window_has_named_is_only_a_warning_if_the_totals_stop_rising() {
        let report = serve(Rule::NoLeak, 5000, |step, _| _ = (step <= 2400).then(|| pooled!(256 * KIB)));
        let ([], [warning]) = (&report.violations[..], &report.notices[..]) else { panic!("{report}") };
        assert_says(&warning.message, &["256 KiB a step on cuda:0", "adaptive.rs:"]);
    }
}

driver_test! {
    fn a_cache_that_a_window_has_named_is_not_blamed_for_a_later_leak() {
        let report = serve(Rule::NoLeak, 7500, |step, _| match step {
            ..=1600 => _ = pooled!(64 * KIB),
            4500.. if step % 2 == 0 => _ = pooled!(256 * KIB),
            _ => {}
        });
        let [leak] = &report.violations[..] else { panic!("{report}") };
        assert_eq!(leak.place.layer, Layer::Counters, "{report}");
    }
}

driver_test! {
    fn a_leak_that_two_windows_name_is_warned_of_once_and_fails_once() {
        let report = serve(Rule::NoLeak, 10_000, |step, _| {
            (step % 4 == 0).then(|| pooled!(256 * KIB)); // blame: twice
        });
        let ([leak], [_]) = (&report.violations[..], &report.notices[..]) else { panic!("{report}") };
        assert_blames(leak, "twice");
        assert!(leak.count == 1 && leak.step > 7000, "{report}");
    }
}

driver_test! {
    fn a_leak_of_one_request_in_fifty_is_named() {
        let report = serve(Rule::NoLeak, 4000, |step, _| {
            let block = pooled!(2 * MIB); // blame: cancelled
            (step % 50 != 0).then(|| give_back(block));
        });
        let [leak] = &report.violations[..] else { panic!("{report}") };
        assert_blames(leak, "cancelled");
    }
}

driver_test! {
    fn growth_from_step_5000_is_named() {
        let report = serve(Rule::NoGrowth, 5500, |step, _| {
            if step >= 5000 {
                pooled!(64 * KIB); // blame: growth
            }
        });
        let [growth] = &report.violations[..] else { panic!("{report}") };
        assert_eq!((growth.check, growth.count), (Check::Growth, 1));
        assert!(growth.step < 5050);
        assert_blames(growth, "growth");
    }
}

driver_test! {
    fn where_steps_overlap_a_window_outlasts_the_attaching_of_cupti() {
        use_device(0);
        let guard = no_growth().watch(Watch::Adaptive).threads(gpu_guard::Threads::All).build();
        let meet = std::sync::Barrier::new(2);
        std::thread::scope(|scope| {
            (0..10).for_each(|_| guard.step(|| give_back(pooled(SIZE))));
            scope.spawn(|| guard.step(|| [meet.wait(), meet.wait()]));
            meet.wait();
            guard.step(|| pooled(SIZE));
            (0..200).for_each(|_| guard.step(|| ()));
            guard.step(|| pooled!(SIZE)); // blame: overlapped
            meet.wait();
        });
        assert_blames(&guard.finish().violations[0], "overlapped");
    }
}

driver_test! {
    fn what_no_window_can_name_is_told_from_the_totals() {
        let once = serve(Rule::NoGrowth, 100, |step, _| _ = (step == 50).then(|| pooled(SIZE)));
        assert_verdict(&once.violations[0], Check::Growth, 50, SIZE);
        let at_the_end = serve(Rule::NoGrowth, 50, |step, _| _ = (step == 50).then(|| pooled(SIZE)));
        assert_verdict(&at_the_end.violations[0], Check::Growth, 50, SIZE);
        let short = serve(Rule::NoLeak, 200, |_, _| _ = pooled(MIB));
        assert_eq!(short.violations[0].place.layer, Layer::Counters);
        assert_says(&short, &["a step leaks", "`GPU_GUARD_WATCH=auto`"]);
    }
}

driver_test! {
    with ("GPU_GUARD_CUPTI", "/nowhere/libcupti.so");
    fn without_cupti_the_totals_still_fail() {
        let report = serve(Rule::NoLeak, 2100, |_, _| _ = pooled(256 * KIB));
        assert_eq!((report.violations[0].place.layer, report.violations[0].step), (Layer::Counters, 2100));
        let kinds: Vec<_> = report.notices.iter().map(|it| it.kind).collect();
        assert_eq!(kinds, [NoticeKind::NoCupti, NoticeKind::Growing]);
        assert_says(&report.notices[1].message, &["256 KiB a step", "to 2048)"]);
    }
}

driver_test! {
    fn strict_is_an_error() {
        let error = Guard::builder().watch(Watch::Adaptive).try_build().unwrap_err();
        assert_says(&error, &["`strict` needs every call"]);
    }
}
