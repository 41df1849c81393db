//! Each change of phase is one `tracing` event, and they come in order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use gpu_guard::{Rule, guarded_test, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

use crate::reports::OnEvent;

/// Lists the phases that any thread announces. `meanwhile` runs before the first is listed.
fn record_phases(meanwhile: fn()) -> Arc<Mutex<Vec<String>>> {
    let phases = Arc::new(Mutex::new(Vec::new()));
    let (sink, is_first) = (phases.clone(), AtomicBool::new(true));
    let subscriber = OnEvent(move |event: String| {
        if is_first.swap(false, Ordering::Relaxed) {
            meanwhile();
        }
        let phase = event.split("phase=\"").nth(1);
        let phase = phase.and_then(|rest| rest.split('"').next());
        sink.lock().unwrap().extend(phase.map(String::from));
    });
    tracing::subscriber::set_global_default(subscriber).unwrap();
    phases
}

#[guarded_test]
fn a_call_during_the_first_announcement_neither_repeats_nor_overtakes_it() {
    #[steady_state]
    async fn handle() {
        block!(8 * KIB);
    }
    /// The test's own thread has guards of its own, so each call gets a new thread.
    fn call() {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let work = || runtime.unwrap().block_on(handle());
        std::thread::spawn(work).join().unwrap();
    }
    let phases = record_phases(call);
    call();
    assert_eq!(*phases.lock().unwrap(), ["warm_up", "steady"]);
}

#[guarded_test]
fn steps_that_end_at_once_announce_each_phase_once() {
    let phases = record_phases(|| ());
    for _ in 0..200 {
        let guard = collecting(Rule::Strict).warmup(200).build();
        let start = Barrier::new(4);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    (0..100).for_each(|_| guard.step(|| ()));
                });
            }
        });
        assert_eq!(guard.finish().steps, 400);
        let phases = std::mem::take(&mut *phases.lock().unwrap());
        assert_eq!(phases, ["warm_up", "steady", "ended"]);
    }
}

#[guarded_test]
fn a_late_warm_up_is_announced_under_every_rule() {
    let phases = record_phases(|| ());
    for rule in [Rule::Strict, Rule::NoGrowth, Rule::NoLeak] {
        let guard = collecting(rule).warmup(100).build();
        (0..300).for_each(|_| guard.step(|| ()));
        guard.rearm();
        (0..300).for_each(|_| guard.step(|| ()));
        assert_eq!(guard.finish().steps, 600);
        let phases = std::mem::take(&mut *phases.lock().unwrap());
        let expected = ["warm_up", "steady", "warm_up", "steady", "ended"];
        assert_eq!(phases, expected, "{rule}");
    }
}
