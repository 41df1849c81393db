//! Watching a stream capture.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use gpu_guard::{Check, Guard, Layer, OnViolation, Rule, Watch, guarded_test, steady_state};
use gpu_guard_tests::verdict::*;

use crate::Device;

fn capturable(device: &Device) -> Arc<CudaStream> {
    // SAFETY: these tests use one stream. cudarc's own events would break a capture.
    unsafe { device.context.disable_event_tracking() };
    device.context.new_stream().unwrap()
}

/// Captures in the global mode, in which any synchronising call in the process is an error.
fn capture(stream: &Arc<CudaStream>, work: impl FnOnce()) -> CudaGraph {
    stream
        .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
        .unwrap();
    work();
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    stream.end_capture(flags).unwrap().unwrap() // blame: capture
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn steps_inside_a_capture_do_not_break_it_and_show_what_it_recorded() {
    let device = Device::new();
    let stream = capturable(&device);
    for watch in [Watch::Counters, Watch::Auto] {
        let input = stream.clone_htod(&vec![7u8; 2 * MIB]).unwrap();
        let mut output = stream.alloc_zeros::<u8>(2 * MIB).unwrap();
        stream.synchronize().unwrap();
        let guard = Guard::builder()
            .watch(watch)
            .on_violation(OnViolation::Collect)
            .build();
        let graph = capture(&stream, || {
            for _ in 0..3 {
                guard.step(|| {
                    let copy = stream.clone_dtod(&input).unwrap(); // blame: recorded
                    stream.memcpy_dtod(&copy, &mut output).unwrap();
                });
            }
        });
        graph.launch().unwrap();
        assert_eq!(stream.clone_dtoh(&output).unwrap(), vec![7; 2 * MIB]);
        let report = guard.finish();
        if watch == Watch::Auto {
            assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
            assert_blames(&report.violations[0], "recorded");
            assert_says(
                &report.violations[0],
                &["a stream capture recorded this allocation"],
            );
        }
    }
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn graphs_that_pile_up_are_reported_and_replaced_or_relaunched_ones_are_not() {
    let device = Device::new();
    let stream = capturable(&device);
    let mut buffer = stream.alloc_zeros::<u8>(KIB).unwrap();
    let mut record = || capture(&stream, || stream.memset_zeros(&mut buffer).unwrap());
    let (report, panic) = outcome_of(|| {
        let mut graphs = Vec::new();
        #[steady_state(rule = "no_growth")]
        for _ in 0..20 {
            graphs.push(record());
        }
    });
    println!("{}", panic.unwrap());
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!(
        (violation.step, violation.place.layer),
        (5, Layer::ExecutableGraphs)
    );
    assert_blames(violation, "capture");
    assert_says(violation, &["3 more CUDA graphs are alive on cuda:0"]);

    let guard = Guard::builder().rule(Rule::Strict).build();
    let mut graph = record();
    for step in 0..20 {
        guard.step(|| {
            if step % 2 == 0 {
                graph = record();
            }
            graph.launch().unwrap();
        });
    }
    assert_silent(&guard.finish());
}
