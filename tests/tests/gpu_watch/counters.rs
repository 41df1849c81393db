//! The driver's pool counters, chosen or as the fallback.

use std::process::Command;

use gpu_guard::{
    Check, Guard, Layer, NoticeKind, OnViolation, Report, Rule, Source, Watch, guarded_test,
};
use gpu_guard_tests::child::{in_child, in_child_under};
use gpu_guard_tests::verdict::*;

use crate::Device;

fn train(watch: Watch, mut step: impl FnMut(usize)) -> Report {
    let guard = Guard::builder()
        .rule(Rule::NoGrowth)
        .watch(watch)
        .on_violation(OnViolation::Collect)
        .build();
    (1..=20).for_each(|n| guard.step(|| step(n)));
    guard.finish()
}

fn leak(watch: Watch) -> Report {
    let (device, mut kept) = (Device::new(), Vec::new());
    let report = train(watch, |step| {
        let _hidden = alloc!(device, 16 * MIB);
        kept.extend((step >= 10).then(|| alloc!(device, 2 * MIB)));
    });
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Growth, 10, 2 * MIB);
    assert_eq!(
        (violation.place.layer, &violation.watched[..]),
        (Layer::Counters, &[Source::Counters][..])
    );
    assert_says(violation, &["there is no backtrace"]);
    report
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn chosen_counters_catch_a_leak_without_cupti_or_a_warning() {
    assert_eq!(leak(Watch::Counters).notices, []);
    assert!(
        !std::fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("libcupti")
    );
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn counters_catch_a_spike_also_around_an_inner_guard() {
    let device = Device::new();
    let inner = Guard::builder().watch(Watch::Counters).build();
    let report = train(Watch::Counters, |step| {
        drop(alloc!(device, if step == 12 { 84 * MIB } else { 4 * MIB }));
        inner.step(|| ());
    });
    assert_verdict(&report.violations[0], Check::Spike, 12, 80 * MIB);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn counters_pass_replaced_buffers_and_allowed_checkpoints() {
    let device = Device::new();
    let (mut _weights, mut _checkpoint) = (alloc!(device, 8 * MIB), None);
    assert_silent(&train(Watch::Counters, |step| {
        _weights = alloc!(device, 8 * MIB);
        if step % 5 == 0 {
            _checkpoint = Some(gpu_guard::allow("checkpoint", || alloc!(device, 64 * MIB)));
        }
    }));
}

#[test]
#[ignore = "needs a GPU"]
fn without_cupti_the_counters_take_over_and_say_what_is_lost() {
    let ran = in_child(&[("GPU_GUARD_CUPTI", "/no/such/libcupti.so")], || {
        assert_eq!(leak(Watch::Auto).notices[0].kind, NoticeKind::NoCupti);
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(
        &ran.stderr,
        &["/no/such/libcupti.so", "GPU_GUARD_CUPTI", "no backtraces"],
    );
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn under_compute_sanitizer_a_leak_is_still_caught() {
    let mut sanitizer = Command::new("compute-sanitizer");
    sanitizer
        .args(["--error-exitcode", "9"])
        .arg(std::env::current_exe().unwrap());
    let ran = in_child_under(sanitizer, &[], || drop(leak(Watch::Auto)));
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(&ran.stderr, &["CUPTI is taken"]);
}
