//! Arrays that get their memory from `cuMemCreate`. The driver reuses a released handle, even while an array has its block.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_guard::{Rule, Size};
use gpu_guard_tests::verdict::*;

use super::calls::*;

fn block() -> u64 {
    let mut properties = physical_properties();
    properties.allocFlags.usage = sys::CU_MEM_CREATE_USAGE_TILE_POOL as u16;
    output(|handle| unsafe { sys::cuMemCreate(handle, SIZE, &properties, 0) })
}

fn array_on(block: u64) -> sys::CUarray {
    let descriptor = sys::CUDA_ARRAY3D_DESCRIPTOR {
        Width: 1024,
        Height: 1024,
        Depth: 0,
        Format: sys::CUarray_format::CU_AD_FORMAT_FLOAT,
        NumChannels: 1,
        Flags: sys::CUDA_ARRAY3D_DEFERRED_MAPPING,
    };
    let array = output(|array| unsafe { sys::cuArray3DCreate_v2(array, &descriptor) });
    let mut info = MaybeUninit::<sys::CUarrayMapInfo>::zeroed();
    unsafe {
        let info = info.as_mut_ptr();
        (*info).resource.array = array;
        (*info).memOperationType = sys::CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
        ((*info).memHandle.memHandle, (*info).deviceBitMask) = (block, 1);
        ok(sys::cuMemMapArrayAsync(info, 1, null_mut()));
        ok(sys::cuCtxSynchronize());
    }
    array
}

fn release(block: u64) {
    ok(unsafe { sys::cuMemRelease(block) });
}

fn destroy(array: sys::CUarray) {
    ok(unsafe { sys::cuArrayDestroy(array) });
}

/// Takes steps that each keep `blocks` blocks.
#[track_caller]
fn assert_keeps(blocks: u64, step: impl Fn()) {
    use_device(0);
    let guard = collecting(Rule::NoLeak).build();
    (0..200).for_each(|_| guard.step(&step));
    let report = guard.finish();
    assert_eq!(report.usage[0].live, Size::mib(800 * blocks), "{report}");
    assert_eq!(report.violations.len() as u64, blocks, "{report}");
    match blocks {
        0 => assert_silent(&report),
        _ => assert_says(&report.violations[0], &["4.00 MiB a step leaks on cuda:0"]),
    }
}

driver_test! {
    fn a_released_block_that_only_a_kept_array_holds_still_leaks() {
        assert_keeps(1, || {
            let block = block();
            array_on(block);
            release(block);
        });
    }
}

driver_test! {
    fn a_block_lives_until_its_handle_and_its_last_array_have_gone() {
        // Each step ends these holders in this order. 0 is the handle, and the others are arrays.
        for order in [&[0, 1, 2][..], &[1, 0, 2], &[1, 2, 0], &[0, 1], &[1, 2]] {
            assert_keeps(3 - order.len() as u64, || {
                let block = block();
                let arrays = [array_on(block), array_on(block)];
                order.iter().for_each(|&holder| match holder {
                    0 => release(block),
                    _ => destroy(arrays[holder - 1]),
                });
            });
        }
    }
}
