//! An adaptive guard opens and closes its windows while other threads use the GPU. They must not notice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, result};
use gpu_guard::{Rule, Source, Watch, guarded_test};
use gpu_guard_tests::verdict::*;

use crate::Device;

const KERNELS: &str = r#"
extern "C" __global__ void count(unsigned *total) { ++*total; }

// It gives up after some twenty seconds, and then says so.
extern "C" __global__ void wait_for(volatile unsigned *flag) {
    for (long long start = clock64(); !*flag;)
        if (clock64() - start > 40000000000ll) *flag = 2;
}"#;

const ONE_THREAD: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (1, 1, 1),
    shared_mem_bytes: 0,
};

fn start() -> (Device, [CudaFunction; 2]) {
    let device = Device::new();
    // SAFETY: each buffer is used on one stream. cudarc's own events would break a capture.
    unsafe { device.context.disable_event_tracking() };
    let module = device
        .context
        .load_module(cudarc::nvrtc::compile_ptx(KERNELS).unwrap())
        .unwrap();
    let kernels = ["count", "wait_for"].map(|name| module.load_function(name).unwrap());
    (device, kernels)
}

fn count(stream: &CudaStream, kernel: &CudaFunction, total: &mut CudaSlice<u32>) {
    // SAFETY: the argument is the kernel's.
    unsafe { stream.launch_builder(kernel).arg(total).launch(ONE_THREAD) }.unwrap();
}

/// Opens and closes a window, on memory that the pool has already.
fn open_and_close_a_window(stream: &Arc<CudaStream>) {
    let guard = collecting(Rule::NoGrowth).watch(Watch::Adaptive).build();
    // SAFETY: the blocks are never read.
    let keep = || unsafe { stream.alloc::<u8>(2 * MIB) }.unwrap();
    let kept = Vec::from_iter((0..6).map(|_| guard.step(keep)));
    let report = guard.finish();
    assert!(report.violations[0].location().is_some(), "{report}");
    assert!(
        report
            .watched
            .iter()
            .any(|it| matches!(it, Source::Driver { .. })),
        "{report}"
    );
    drop(kept);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn threads_that_launch_kernels_lose_none() {
    let (device, [kernel, _]) = start();
    let (stream, is_done) = (device.context.new_stream().unwrap(), AtomicBool::new(false));
    let launch = || {
        let stream = device.context.new_stream().unwrap();
        let (mut total, mut launches) = (stream.alloc_zeros(1).unwrap(), 0);
        while !is_done.load(SeqCst) {
            count(&stream, &kernel, &mut total);
            launches += 1;
        }
        assert_eq!(stream.clone_dtoh(&total).unwrap(), [launches]);
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(launch));
        let windows = || (0..20).for_each(|_| open_and_close_a_window(&stream));
        let outcome = scope.spawn(windows).join();
        is_done.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn the_host_does_not_wait_for_a_running_kernel() {
    let (device, [_, kernel]) = start();
    let [waiting, stream] = [(); 2].map(|()| device.context.new_stream().unwrap());
    // Only the first window attaches CUPTI, which waits for the GPU.
    open_and_close_a_window(&stream);
    // SAFETY: the page is never freed, and the kernel takes its address.
    let flag = unsafe {
        let flag = AtomicU32::from_ptr(result::malloc_host(4096, 0).unwrap().cast());
        flag.store(0, SeqCst);
        let address = flag.as_ptr() as u64;
        waiting
            .launch_builder(&kernel)
            .arg(&address)
            .launch(ONE_THREAD)
            .unwrap();
        flag
    };
    open_and_close_a_window(&stream);
    assert_eq!(flag.swap(1, SeqCst), 0, "the kernel had to give up");
    waiting.synchronize().unwrap();
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_capture_on_another_thread_survives() {
    let (device, [kernel, _]) = start();
    let [captured, stream] = [(); 2].map(|()| device.context.new_stream().unwrap());
    let mut total = captured.alloc_zeros(1).unwrap();
    // In the global mode, the program's own allocations on the other thread would break the capture.
    captured
        .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        .unwrap();
    count(&captured, &kernel, &mut total);
    std::thread::spawn(move || open_and_close_a_window(&stream))
        .join()
        .unwrap();
    count(&captured, &kernel, &mut total);
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    captured
        .end_capture(flags)
        .unwrap()
        .unwrap()
        .launch()
        .unwrap();
    assert_eq!(captured.clone_dtoh(&total).unwrap(), [2]);
}
