//! All that guards on the heap print, pinned whole. The snapshots hold this file's line numbers, so
//! add new tests at the end.

use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Waker};

use gpu_guard::{Adopter, Builder, Guard, OnViolation, Rule, Size, Tracker};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::snapshot::{assert_live_matches, on_own_thread};
use gpu_guard_tests::verdict::{KIB, MIB};
use tokio::task::yield_now;

#[track_caller]
fn prints(name: &str, body: fn()) {
    let ran = in_child(&[], || on_own_thread(body));
    assert!(ran.succeeded(), "{}", ran.stderr);
    assert_live_matches(&format!("heap-{name}.txt"), &ran.stderr);
}

fn named(name: &'static str, rule: Rule) -> Builder {
    let builder = Guard::builder().name(name).rule(rule);
    builder.on_violation(OnViolation::Collect)
}

fn train(builder: Builder, steps: usize, mut step: impl FnMut(usize)) {
    let guard = builder.build();
    for number in 1..=steps {
        guard.step(|| step(number));
    }
    eprintln!("{}", guard.finish());
}

#[test]
fn an_allocation() {
    prints("allocation", || {
        train(named("train", Rule::Strict), 4, |step| {
            let _activations = block!(4 * MIB);
            let _logits = (step > 2).then(|| block!(step * MIB));
        });
    });
}

#[test]
fn growth() {
    prints("growth", || {
        let (mut losses, mut samples) = (Vec::new(), Vec::new());
        train(named("train", Rule::NoGrowth), 12, |_| {
            let _scratch = block!(4 * MIB);
            losses.push(block!(300 * KIB));
            samples.push(block!(40 * KIB));
        });
    });
}

#[test]
fn a_spike() {
    prints("spike", || {
        train(named("train", Rule::NoGrowth), 8, |step| {
            let _scratch = block!(4 * MIB);
            let _evaluation = (step == 6).then(|| block!(8 * MIB));
        });
    });
}

#[test]
fn a_peak() {
    prints("peak", || {
        let mut weights = Vec::new();
        let limited = named("train", Rule::NoLeak).peak(Size::mib(10));
        train(limited, 20, |step| {
            weights.resize_with(2, || block!(3 * MIB));
            let _batch = block!(if step == 5 { 6 * MIB } else { MIB });
        });
    });
}

#[test]
fn a_leak() {
    prints("leak", || {
        let (mut cache, mut history) = (Vec::new(), Vec::new());
        train(named("train", Rule::NoLeak), 64, |step| {
            let _scratch = block!((1 + step % 5) * MIB);
            cache.resize_with(step.min(4), || block!(MIB));
            history.push(block!(32 * KIB));
        });
    });
}

#[test]
fn a_notice() {
    prints("notice", || {
        train(named("train", Rule::Strict).warmup(5), 3, |_| {
            block!(2 * MIB);
        });
    });
}

#[test]
fn exemptions() {
    prints("exemptions", || {
        let mut replay = Vec::new();
        train(named("train", Rule::Strict), 7, |step| {
            if step % 3 == 0 {
                gpu_guard::allow("checkpoint", || block!(16 * MIB));
            }
            gpu_guard::allow_up_to("replay", "8 MiB", || replay.push(block!(2 * MIB)));
        });
    });
}

#[test]
fn a_warm_up_function() {
    #[gpu_guard::warm_up]
    fn first_pass() -> Vec<u8> {
        block!(4 * MIB)
    }

    #[gpu_guard::steady_state(on_violation = "warn")]
    fn step() {
        block!(2 * MIB);
    }

    prints("warm-up", || {
        let (_weights, reports) = gpu_guard::collect(|| {
            let weights = [first_pass(), first_pass()];
            (0..3).for_each(|_| step());
            weights
        });
        reports.iter().for_each(|report| eprintln!("{report}"));
    });
}

#[test]
fn a_worker_thread() {
    prints("worker", || {
        train(named("train", Rule::Strict), 3, |_| {
            let adopter = Adopter::current();
            let load = move || adopter.adopt(|| block!(2 * MIB));
            let loader = std::thread::Builder::new().name("loader".into());
            loader.spawn(load).unwrap().join().unwrap();
        });
    });
}

/// Requests take different numbers of polls, so they end in another order than they began.
async fn handle(number: usize, sessions: &Mutex<Vec<Vec<u8>>>) {
    let body = block!((1 + number % 3) * MIB);
    for _ in 0..=number * 7 % 5 {
        yield_now().await;
    }
    let _reply = block!(512 * KIB);
    drop(body);
    if number >= 20 {
        sessions.lock().unwrap().push(block!(128 * KIB));
    }
    yield_now().await;
}

/// Keeps six requests in flight, and polls them in turn.
fn serve(rule: Rule) {
    let (guard, sessions) = (named("serve", rule).build(), Mutex::default());
    let mut requests = (0..120).map(|number| guard.step_async(handle(number, &sessions)));
    let mut in_flight: Vec<Pin<Box<_>>> = Vec::new();
    let mut context = Context::from_waker(Waker::noop());
    loop {
        let room = 6 - in_flight.len();
        in_flight.extend(requests.by_ref().take(room).map(Box::pin));
        if in_flight.is_empty() {
            break;
        }
        in_flight.retain_mut(|request| request.as_mut().poll(&mut context).is_pending());
    }
    drop(in_flight);
    eprintln!("{}", guard.finish());
}

#[test]
fn overlapping_requests_under_no_growth() {
    prints("requests-no-growth", || serve(Rule::NoGrowth));
}

#[test]
fn overlapping_requests_under_no_leak() {
    prints("requests-no-leak", || serve(Rule::NoLeak));
}

#[test]
fn three_guards_on_one_thread() {
    prints("three-guards", || {
        let guards = ["actor", "critic", "evaluate"].map(|name| named(name, Rule::NoLeak).build());
        let [actor, critic, evaluate] = &guards;
        let (mut rollouts, mut log, mut batch) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..48 {
            actor.step(|| rollouts.push(block!(64 * KIB)));
            log.push(block!(16 * KIB));
            critic.step(|| drop(std::mem::take(&mut batch)));
            batch = block!(2 * MIB);
            if round % 2 == 0 {
                evaluate.step(|| drop(block!(MIB)));
            }
        }
        for guard in guards {
            eprintln!("{}\n", guard.finish());
        }
    });
}

#[test]
fn a_tracker() {
    prints("tracker", || {
        let tracker = Tracker::new("arena");
        let place = tracker.device(1);
        train(named("train", Rule::NoGrowth), 8, |step| {
            tracker.allocated_with_label(0, Size::mib(8), place, "scratch");
            tracker.allocated_with_label(step as u64, Size::kib(600), place, "logits");
            tracker.freed(0);
        });
    });
}

#[test]
fn a_gauge() {
    static IN_USE: AtomicU64 = AtomicU64::new(100 << 20);
    prints("gauge", || {
        let _gauge = gpu_guard::gauge("pool", || IN_USE.load(Ordering::Relaxed));
        for rule in [Rule::NoGrowth, Rule::NoLeak] {
            train(named("train", rule), 40, |_| {
                IN_USE.fetch_add(512 << 10, Ordering::Relaxed);
            });
        }
    });
}
