//! Cases that only a GPU has: libraries, pinned memory, the driver's pool and unjudged threads.

use std::collections::HashMap;

use cudarc::cublas::CudaBlas;
use gpu_guard::{
    Check, Guard, Memory, NoticeKind, OnViolation, Rule, Size, Threads, guarded_test, steady_state,
};
use gpu_guard_tests::verdict::*;

use crate::Device;

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_kept_cublas_handle_blames_the_users_line() {
    let device = Device::new();
    let (report, _) = outcome_of(|| {
        let mut handles = Vec::new();
        #[steady_state(rule = "no_growth")]
        for _ in 0..10 {
            handles.push(CudaBlas::new(device.stream.clone()).unwrap()); // blame: handle
        }
    });
    let violation = &report.violations[0];
    println!("{violation}");
    // The workspace's size is cuBLAS's to choose: each step keeps what the warm-up's handle did.
    assert!(report.warm_up.bytes >= Size::mib(1));
    assert_verdict(
        violation,
        Check::Growth,
        3,
        report.warm_up.bytes.get() as usize,
    );
    assert_blames(violation, "handle");
    assert_says(
        violation,
        &[
            "look for a collection",
            "in libcublas",
            "CUDA driver (CUPTI",
        ],
    );
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn staging_buffers_grow_pinned_memory_and_not_the_devices() {
    let device = Device::new();
    let train = |kinds: &[Memory]| {
        let guard = Guard::builder()
            .rule(Rule::NoGrowth)
            .memory(kinds.to_vec())
            .build();
        let mut staging = HashMap::new();
        for size in [8, 8, 8, 5, 6].map(|size| size * MIB) {
            guard.step(|| {
                let _batch = alloc!(device, size);
                // SAFETY: the buffer is never read.
                staging.entry(size).or_insert_with(|| unsafe {
                    device.context.alloc_pinned::<u8>(size).unwrap() // blame: staging
                });
            });
        }
    };
    let (report, _) = outcome_of(|| train(&[Memory::Device, Memory::Pinned]));
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Growth, 4, 5 * MIB);
    assert_blames(violation, "staging");
    assert_says(violation, &["in pinned memory"]);
    assert_silent(&report_of(|| train(&[Memory::Device])));
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_pool_that_refills_each_step_gets_advice_and_no_warning() {
    let device = Device::new();
    let advice = |rule, synchronises: bool| {
        let guard = Guard::builder()
            .rule(rule)
            .on_violation(OnViolation::Collect)
            .build();
        for _ in 0..10 {
            guard.step(|| {
                drop(alloc!(device, 24 * MIB));
                synchronises.then(|| device.synchronize());
            });
        }
        let report = guard.finish();
        assert_eq!(report.notices, []);
        report.advice.concat()
    };
    assert_says(&advice(Rule::Strict, true), &["refills"]);
    assert_says(&advice(Rule::NoGrowth, true), &["refills"]);
    assert_eq!(advice(Rule::NoGrowth, false), "");
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn an_upload_fails_strict_at_its_line() {
    let (device, batch) = (Device::new(), vec![0f32; MIB]);
    let (report, _) = outcome_of(|| {
        #[steady_state]
        for _ in 0..10 {
            let _batch = device.stream.clone_htod(&batch).unwrap(); // blame: upload
        }
    });
    assert_verdict(&report.violations[0], Check::Allocation, 2, 4 * MIB);
    assert_blames(&report.violations[0], "upload");
    assert_eq!(report.violations[0].place.device, Some(0));
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_guard_on_a_worker_judges_the_threads_of_its_step() {
    let device = Device::new();
    let train = |threads| {
        let guard = collecting(Rule::Strict).threads(threads).build();
        for _ in 0..5 {
            guard.step(|| {
                std::thread::scope(|scope| {
                    let loader = std::thread::Builder::new().name("loader".into());
                    loader
                        .spawn_scoped(scope, || drop(alloc!(device, 2 * MIB)))
                        .unwrap();
                });
            });
        }
        guard.finish()
    };
    let on_worker =
        |threads| std::thread::scope(|scope| scope.spawn(|| train(threads)).join().unwrap());
    let report = on_worker(Threads::Auto);
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_says(&report, &["`loader`"]);
    assert_silent(&on_worker(Threads::Current));
}

#[test]
#[ignore = "needs a GPU"]
fn a_driver_that_the_program_never_uses_is_nothing_to_watch() {
    let ran = gpu_guard_tests::child::in_child(&[], || {
        let guard = Guard::builder().build();
        (0..3).for_each(|_| guard.step(|| ()));
        assert_eq!(guard.finish().notices[0].kind, NoticeKind::NothingWatched);
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(&ran.stderr, &["the program has not used CUDA"]);
}
