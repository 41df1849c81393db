//! The driver's objects and the device's remainder, with real libraries and neighbours.

use std::process::Command;
use std::time::Duration;

use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t};
use gpu_guard::{Layer, Place, Report, Rule, guarded_test};
use gpu_guard_tests::program;
use gpu_guard_tests::verdict::*;

use crate::Device;

fn train(rule: Rule, steps: usize, mut step: impl FnMut(usize)) -> Report {
    let guard = collecting(rule).build();
    (0..steps).for_each(|number| guard.step(|| step(number)));
    guard.finish()
}

#[track_caller]
fn only_place(report: &Report) -> Place {
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    violation.place
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_kept_slice_or_handle_is_one_report_with_its_events_and_streams() {
    let device = Device::new();
    let mut slices = Vec::new();
    let report = train(Rule::NoLeak, 100, |_| slices.push(alloc!(device, MIB)));
    assert_eq!(only_place(&report).layer, Layer::Held);
    let mut handles = Vec::new();
    let report = train(Rule::NoLeak, 20, |_| {
        handles.push(CudaBlas::new(device.stream.clone()).unwrap())
    });
    assert_eq!(only_place(&report).layer, Layer::Held);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn the_events_of_small_slices_fail_no_check() {
    let (device, mut losses) = (Device::new(), Vec::new());
    for rule in [Rule::Strict, Rule::NoGrowth, Rule::NoLeak] {
        assert_silent(&train(rule, 40, |_| losses.push(alloc!(device, 4))));
    }
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_kept_cudarc_stream_or_event_blames_the_users_line() {
    let (device, mut streams, mut events) = (Device::new(), Vec::new(), Vec::new());
    let report = train(Rule::NoLeak, 100, |_| {
        streams.push(device.context.new_stream().unwrap()); // blame: stream
    });
    assert_eq!(only_place(&report).layer, Layer::Streams);
    assert_blames(&report.violations[0], "stream");
    let report = train(Rule::NoLeak, 100, |_| {
        alloc!(device, MIB);
        events.push(device.stream.record_event(None).unwrap()); // blame: event
    });
    assert_eq!(only_place(&report).layer, Layer::Events);
    assert_blames(&report.violations[0], "event");
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn kernels_that_cublas_loads_as_shapes_come_are_no_leak() {
    use cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};

    let device = Device::new();
    let blas = CudaBlas::new(device.stream.clone()).unwrap();
    let [a, b, mut c] = [(); 3].map(|()| device.stream.alloc_zeros::<f32>(4096 * 4096).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for (rule, growth) in [(Rule::Strict, 2), (Rule::NoLeak, 13)] {
        assert_silent(&train(rule, 300, |step| {
            let [m, n, k] = [(); 3].map(|()| 1 + random.i32(0..=step as i32 * growth));
            let [transa, transb] = [(); 2].map(|()| {
                if random.bool() {
                    CUBLAS_OP_N
                } else {
                    CUBLAS_OP_T
                }
            });
            let (alpha, beta, lda, ldb, ldc) = (1.0, 0.0, 4096, 4096, 4096);
            let config = GemmConfig {
                transa,
                transb,
                m,
                n,
                k,
                alpha,
                lda,
                ldb,
                beta,
                ldc,
            };
            // SAFETY: each matrix fits in its buffer.
            unsafe { blas.gemm(config, &a, &b, &mut c) }.unwrap();
        }));
    }
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn another_process_that_comes_grows_and_goes_is_no_leak() {
    let device = Device::new();
    let mut leaking = Command::new(program::built("shapes"));
    leaking
        .args(["long_beside_the_pool", "leak", "device"])
        .env("GPU_GUARD", "off");
    let (mut other, mut visits) = (None, 0);
    let guard = collecting(Rule::NoLeak).build();
    while visits < 3 {
        guard.step(|| {
            alloc!(device, MIB);
            std::thread::sleep(Duration::from_millis(5));
            let status = other
                .get_or_insert_with(|| leaking.spawn().unwrap())
                .try_wait();
            if let Some(status) = status.unwrap() {
                assert!(status.success());
                (other, visits) = (None, visits + 1);
            }
        });
    }
    let report = guard.finish();
    assert_silent(&report);
    assert_says(&report, &["the rest of the device"]);
}
