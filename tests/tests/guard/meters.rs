//! Gauges and flushes, on a framework with a pool and a queue of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use gpu_guard::{Check, Hook, Report, Rule, Source, allow};
use gpu_guard_tests::verdict::*;

#[derive(Default)]
struct Framework {
    queued: AtomicU64,
    in_use: AtomicU64,
}

impl Framework {
    fn keep(&self, bytes: usize) {
        self.queued.fetch_add(bytes as u64, SeqCst);
    }

    fn hooks(self: &Arc<Self>) -> [Hook; 2] {
        let (read, flushed) = (self.clone(), self.clone());
        [
            gpu_guard::gauge("pool", move || read.in_use.load(SeqCst)),
            gpu_guard::flush(move || {
                _ = flushed
                    .in_use
                    .fetch_add(flushed.queued.swap(0, SeqCst), SeqCst)
            }),
        ]
    }
}

fn train(step: impl Fn(&Framework, usize)) -> Report {
    let framework = Arc::new(Framework::default());
    framework.keep(500 * MIB);
    let _hooks = framework.hooks();
    let guard = collecting(Rule::NoGrowth).build();
    (1..=30).for_each(|n| guard.step(|| step(&framework, n)));
    guard.finish()
}

#[test]
fn a_queued_leak_is_caught_in_its_own_step_and_the_report_has_no_frame() {
    let report = train(|framework, step| framework.keep(if step >= 20 { 2 * MIB } else { 0 }));
    let violation = &report.violations[0];
    assert_verdict(violation, Check::Growth, 20, 2 * MIB);
    assert!(
        violation.sites.is_empty()
            && matches!(violation.watched.last(), Some(Source::Gauge { name, .. }) if name == "pool")
    );
    assert_says(
        violation,
        &[
            "in the gauge `pool`",
            "2.00 MiB in one step",
            "no user frame",
        ],
    );
}

#[test]
fn allowed_checkpoints_pass_and_do_not_pile_up_to_hide_a_leak() {
    let report = train(|framework, step| match step {
        5 | 10 | 15 => allow("checkpoint", || framework.keep(8 * MIB)),
        6 | 11 | 16 => _ = framework.in_use.fetch_sub(8 * MIB as u64, SeqCst),
        25 => framework.keep(10 * MIB),
        _ => {}
    });
    assert_verdict(&report.violations[0], Check::Growth, 25, 2 * MIB);
}

#[test]
fn a_flush_that_panics_leaves_no_step_open() {
    let hook = gpu_guard::flush(|| std::panic::panic_any(String::from("device lost")));
    let guard = collecting(Rule::Strict).warmup(0).build();
    assert_eq!(panic_of(|| guard.step(|| ())), "device lost");
    drop(hook);
    gpu_guard_tests::block!(MIB);
    guard.step(|| ());
    assert_silent(&guard.finish());
}

#[test]
fn a_gauge_made_after_the_warm_up_starts_from_its_first_reading() {
    #[gpu_guard::warm_up]
    fn first_pass() {}
    assert_silent(&report_of(|| {
        (0..2).for_each(|_| first_pass());
        let _gauge = gpu_guard::gauge("pool", || 500 << 20);
        let guard = collecting(Rule::NoGrowth).build();
        (0..3).for_each(|_| guard.step(|| ()));
    }));
}
