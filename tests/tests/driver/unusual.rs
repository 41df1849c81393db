//! Imports, captures, and a driver that does not answer.

use std::mem::zeroed;
use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_guard::{Check, Threads};
use gpu_guard_tests::verdict::*;

use crate::either::calls::*;
use crate::stand_in::{function, passes};

#[track_caller]
fn hides_no_leak(import: impl Fn() -> u64) {
    use_device(0);
    let report = train(no_growth(), |_| {
        free(import());
        pooled(SIZE);
    });
    assert_verdict(&report.violations[0], Check::Growth, 3, SIZE);
    assert_silent(&train(no_growth(), |_| free(import())));
}

driver_test! {
    fn freeing_a_block_of_another_process_hides_no_leak() {
        let mut exported = [SIZE as u64; 8];
        let exported = exported.as_mut_ptr().cast();
        hides_no_leak(|| output(|block| unsafe { sys::cuMemPoolImportPointer(block, null_mut(), exported) }));
    }
}

driver_test! {
    fn freeing_a_buffer_of_another_api_hides_no_leak() {
        let mut range: sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC = unsafe { zeroed() };
        range.size = SIZE as u64;
        hides_no_leak(|| output(|block| unsafe { sys::cuExternalMemoryGetMappedBuffer(block, null_mut(), &range) }));
    }
}

driver_test! {
    fn a_recapture_marks_its_blocks_and_makes_no_graph() {
        type Recapture = extern "C" fn(sys::CUstream, i32, sys::CUgraph, usize, usize) -> sys::CUresult;
        use_device(0);
        let (stream, graph) = (new_stream(), output(|graph| unsafe { sys::cuGraphCreate(graph, 0) }));
        let recapture = || unsafe {
            ok(function::<Recapture>("cuStreamBeginRecaptureToGraph")(stream, 0, graph, 0, 0));
            let block = output(|block| sys::cuMemAllocAsync(block, SIZE, stream));
            ok(sys::cuMemFreeAsync(block, stream));
            output(|graph| sys::cuStreamEndCapture(stream, graph));
        };
        assert_says(&comes_and_goes(SIZE, recapture), &["a stream capture recorded this allocation"]);
        assert_eq!(train(no_growth(), |_| recapture()).usage.len(), 1);
    }
}

/// The bytes that are live after a step in which `hook` runs inside a free that waits in the backlog.
fn live_after_a_free(stream: usize, hook: extern "C" fn()) -> u64 {
    let before_exit =
        unsafe { function::<extern "C" fn(Option<extern "C" fn()>)>("stand_in_before_exit") };
    use_device(0);
    let guard = no_growth().threads(Threads::Current).build();
    guard.step(|| {
        (0..20).for_each(|_| free_async(pooled(SIZE)));
        let block = pooled(KIB);
        before_exit(Some(hook));
        unsafe { sys::cuMemFreeAsync(block, stream as _) };
        before_exit(None);
    });
    guard.finish().usage[0].live.get()
}

driver_test! {
    fn a_free_counts_only_if_it_succeeds_whatever_another_thread_does_meanwhile() {
        const NO_STREAM: usize = 3;
        extern "C" fn nothing() {}
        extern "C" fn allocate() {
            std::thread::spawn(|| (use_device(0), pooled(MIB)).1).join().unwrap();
        }
        for hook in [nothing, allocate] {
            assert_eq!(live_after_a_free(0, hook), 0);
            assert_eq!(live_after_a_free(NO_STREAM, hook), KIB as u64);
        }
    }
}

#[test]
fn running_out_of_memory_shows_the_blocks_of_calls_that_wait() {
    let ran = passes(&[], || {
        use_device(0);
        let guard = no_growth().build();
        guard.step(|| {
            (0..20).for_each(|_| _ = pooled(SIZE));
            let result = unsafe { sys::cuMemAllocAsync(&mut 0, 1 << 44, null_mut()) };
            assert_eq!(result, sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        });
    });
    assert_says(&ran.stderr, &["80.0 MiB", "20 blocks"]);
}

driver_test! {
    fn a_mipmapped_array_has_its_size_whatever_is_in_the_padding() {
        use_device(0);
        let array = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: 1024,
            Height: 1024,
            Depth: 0,
            Format: sys::CUarray_format::CU_AD_FORMAT_FLOAT,
            NumChannels: 1,
            Flags: 0,
        };
        comes_and_goes(5 * MIB, || unsafe {
            ok(sys::cuMipmappedArrayDestroy(output(|it| sys::cuMipmappedArrayCreate(it, &array, 2))));
        });
    }
}

driver_test! {
    fn a_pool_that_refills_gets_advice() {
        use_device(0);
        let advice = |synchronises: bool| {
            let step = |_| {
                free_async(pooled(SIZE));
                synchronises.then(|| ok(unsafe { sys::cuCtxSynchronize() }));
            };
            train(no_growth(), step).advice.concat()
        };
        assert_says(&advice(true), &["refills"]);
        assert_eq!(advice(false), "");
    }
}

driver_test! {
    with ("STAND_IN_LOCKS", "1");
    fn a_driver_that_cannot_answer_during_a_callback_does_not_hang_the_program() {
        use_device(0);
        let old = plain(SIZE);
        let report = train(no_growth(), |step| if step == 4 { free(old) });
        assert_silent(&report);
    }
}

driver_test! {
    with ("STAND_IN_NVML", "0");
    fn the_report_says_that_nvml_cannot_tell_the_process() {
        use_device(0);
        let builder = collecting(gpu_guard::Rule::NoLeak).threads(gpu_guard::Threads::All);
        let report = train(builder, |_| free_async(pooled(SIZE)));
        assert_eq!(report.devices[0].total, None);
        assert_says(&report, &["totals (the pool's reserve); not the rest of the device, since NVML cannot tell this process"]);
    }
}
