//! Whose allocation it is.

use std::sync::{Barrier, Mutex};
use std::thread::scope;

use gpu_guard::{Adopter, Check, Reach, Report, Rule, Threads, guarded_test};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;
use rayon::prelude::*;

fn with_worker(threads: Threads, worker: impl Fn(&Adopter) + Sync) -> Report {
    let guard = collecting(Rule::Strict).threads(threads).build();
    let adopter = Adopter::current();
    (0..3).for_each(|_| guard.step(|| scope(|scope| drop(scope.spawn(|| worker(&adopter))))));
    guard.finish()
}

fn allocate() {
    block!(2 * MIB); // blame: worker
}

#[test]
fn in_a_plain_test_only_adopted_workers_are_judged() {
    // The child is a plain test under nextest too.
    let ran = gpu_guard_tests::child::in_child(&[], judge_only_adopted_workers);
    assert!(ran.succeeded(), "{ran:#?}");
}

fn judge_only_adopted_workers() {
    let report = with_worker(Threads::Auto, |_| allocate());
    assert_silent(&report);
    assert_eq!(report.threads, Reach::Current);

    let report = with_worker(Threads::Auto, |adopter| adopter.adopt(allocate));
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_blames(&report.violations[0], "worker");
    assert_eq!(report.violations[0].sites[0].threads.len(), 1);
}

#[test]
fn adoption_passes_on_to_a_workers_workers() {
    let report = with_worker(Threads::Current, |adopter| {
        let adopter = adopter.adopt(Adopter::current);
        scope(|scope| drop(scope.spawn(|| adopter.adopt(allocate))));
    });
    assert_eq!(report.violations[0].count, 2);
}

#[guarded_test]
fn in_a_guarded_test_every_thread_is_judged_unless_told_otherwise() {
    let report = with_worker(Threads::Auto, |_| allocate());
    assert_eq!(
        (report.violations.len(), report.threads),
        (1, Reach::Unguarded)
    );
    assert_silent(&with_worker(Threads::Current, |_| allocate()));
}

#[guarded_test]
fn another_guards_step_is_left_to_it_unless_all_threads_are_asked_for() {
    let own_guard = |_: &Adopter| {
        let guard = collecting(Rule::NoGrowth).build();
        (0..3).for_each(|_| guard.step(allocate));
    };
    assert_silent(&with_worker(Threads::Auto, own_guard));
    assert_eq!(with_worker(Threads::All, own_guard).violations[0].count, 6);
}

#[guarded_test]
fn allow_covers_the_steps_workers_and_a_worker_can_allow_itself() {
    let report = with_worker(Threads::Auto, |_| gpu_guard::allow("prefetch", allocate));
    assert_silent(&report);
    assert_eq!(report.allowed[0].allocations, 3);

    let guard = collecting(Rule::Strict).build();
    let save = || scope(|scope| drop(scope.spawn(allocate)));
    (0..3).for_each(|_| guard.step(|| gpu_guard::allow("checkpoint", save)));
    assert_silent(&guard.finish());
}

#[test]
fn a_rayon_pool_adopted_before_the_guard_is_judged() {
    let adopter = Adopter::current();
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(3)
        .thread_name(|n| format!("rayon-{n}"));
    let pool = pool
        .start_handler(move |_| adopter.adopt_thread())
        .build()
        .unwrap();
    pool.broadcast(|_| ());
    let (guard, kept) = (
        collecting(Rule::NoGrowth)
            .spike(gpu_guard::Spike::Off)
            .build(),
        Mutex::new(Vec::new()),
    );
    let shard = |step| {
        let shard = block!(MIB); // blame: shard
        kept.lock().unwrap().extend((step == 4).then_some(shard));
    };
    for step in 1..=5 {
        guard.step(|| pool.install(|| (0..6).into_par_iter().for_each(|_| shard(step))));
    }
    let violation = &guard.finish().violations[0];
    assert_verdict(violation, Check::Growth, 4, 6 * MIB);
    assert_blames(violation, "shard");
    assert_says(violation, &["`rayon-"]);
}

#[guarded_test]
fn in_data_parallel_training_only_the_rank_that_leaks_fails() {
    let in_step = Barrier::new(4);
    let rank = |rank| {
        let (guard, mut kept) = (collecting(Rule::NoGrowth).build(), Vec::new());
        for _ in 0..10 {
            let _batch_between_steps = block!(16 * MIB);
            guard.step(|| {
                let gradients = block!(4 * MIB);
                in_step.wait();
                kept.extend((rank == 2).then_some(gradients));
            });
        }
        guard.finish().violations.len()
    };
    let ranks = scope(|scope| {
        [0, 1, 2, 3]
            .map(|n| scope.spawn(move || rank(n)))
            .map(|rank| rank.join().unwrap())
    });
    assert_eq!(ranks, [0, 0, 1, 0]);
}

#[test]
fn a_wrappers_panic_that_a_worker_swallows_still_fails_the_step() {
    use gpu_guard_tests::child::{AS_UNDER_NEXTEST, in_child};
    let ran = in_child(&[AS_UNDER_NEXTEST], swallow_a_wrappers_panic);
    assert!(ran.succeeded(), "{ran:#?}");
}

fn swallow_a_wrappers_panic() {
    use gpu_guard::alloc::{Allocator, GuardedAllocator, Host};
    let (allocator, guard) = (
        GuardedAllocator::new(Host::new()),
        gpu_guard::Guard::builder().build(),
    );
    let work = || {
        scope(|scope| {
            scope
                .spawn(|| drop(allocator.alloc::<u8>(MIB)))
                .join()
                .is_ok()
        })
    };
    assert!(guard.step(work));
    assert_says(
        &panic_of(|| guard.step(work)),
        &["1.00 MiB allocated", "step 2"],
    );
}
