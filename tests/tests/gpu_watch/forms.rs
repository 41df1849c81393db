//! Every way to ask the driver for memory.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain driver call on live locals"
)]

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use gpu_guard::{Check, Guard, Memory, OnViolation, Size, guarded_test};
use gpu_guard_tests::verdict::*;

use crate::Device;
use crate::either::calls::{SIZE, ok, output, physical_properties};

/// Checks that a steady step sees the block's size and kind, and then its free.
#[track_caller]
fn seen<T>(memory: Memory, bytes: usize, allocate: impl FnOnce() -> T, free: impl FnOnce(T)) {
    let guard = Guard::builder()
        .warmup(0)
        .on_violation(OnViolation::Collect)
        .build();
    guard.step(|| free(allocate()));
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Allocation, 1, bytes);
    assert_eq!(
        (violation.place.memory, violation.count),
        (memory, 1),
        "{report}"
    );
    assert!(
        violation
            .location()
            .unwrap()
            .file
            .as_ref()
            .unwrap()
            .ends_with("forms.rs"),
        "{violation}"
    );
    assert_eq!(report.usage[0].live, Size::ZERO, "{report}");
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn plain_pitched_and_managed_blocks() {
    let _device = Device::new();
    let free = |block| ok(unsafe { sys::cuMemFree_v2(block) });
    seen(
        Memory::Device,
        SIZE,
        || output(|block| unsafe { sys::cuMemAlloc_v2(block, SIZE) }),
        free,
    );
    seen(
        Memory::Managed,
        SIZE,
        || output(|block| unsafe { sys::cuMemAllocManaged(block, SIZE, 1) }),
        free,
    );
    // A row of 4000 bytes is padded to 4096.
    let pitched =
        || output(|block| unsafe { sys::cuMemAllocPitch_v2(block, &mut 0, 4000, 1024, 4) });
    seen(Memory::Device, SIZE, pitched, free);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn stream_ordered_blocks_on_either_default_stream() {
    type Stream = sys::CUstream;
    let device = Device::new();
    let driver = unsafe { libloading::Library::new("libcuda.so.1") }.unwrap();
    for suffix in ["", "_ptsz"] {
        let name = |function| format!("{function}{suffix}");
        unsafe {
            let plain = driver
                .get::<extern "C" fn(*mut u64, usize, Stream) -> CUresult>(
                    name("cuMemAllocAsync").as_str(),
                )
                .unwrap();
            let from_pool = driver
                .get::<extern "C" fn(*mut u64, usize, sys::CUmemoryPool, Stream) -> CUresult>(
                    name("cuMemAllocFromPoolAsync").as_str(),
                )
                .unwrap();
            let free = driver
                .get::<extern "C" fn(u64, Stream) -> CUresult>(name("cuMemFreeAsync").as_str())
                .unwrap();
            let free = |block| ok(free(block, null_mut()));
            seen(
                Memory::Device,
                SIZE,
                || output(|block| plain(block, SIZE, null_mut())),
                free,
            );
            seen(
                Memory::Device,
                SIZE,
                || output(|block| from_pool(block, SIZE, device.pool(), null_mut())),
                free,
            );
        }
    }
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn pinned_blocks() {
    let _device = Device::new();
    let free = |block| ok(unsafe { sys::cuMemFreeHost(block) });
    seen(
        Memory::Pinned,
        SIZE,
        || output(|block| unsafe { sys::cuMemHostAlloc(block, SIZE, 0) }),
        free,
    );
    seen(
        Memory::Pinned,
        SIZE,
        || output(|block| unsafe { sys::cuMemAllocHost_v2(block, SIZE) }),
        free,
    );
    let mut host = vec![1u8; SIZE];
    let host: *mut c_void = host.as_mut_ptr().cast();
    let register = || ok(unsafe { sys::cuMemHostRegister_v2(host, SIZE, 0) });
    seen(Memory::Pinned, SIZE, register, |()| {
        ok(unsafe { sys::cuMemHostUnregister(host) })
    });
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn arrays() {
    let _device = Device::new();
    let (float, half) = (
        sys::CUarray_format::CU_AD_FORMAT_FLOAT,
        sys::CUarray_format::CU_AD_FORMAT_HALF,
    );
    let destroy = |array| ok(unsafe { sys::cuArrayDestroy(array) });
    let flat = sys::CUDA_ARRAY_DESCRIPTOR {
        Width: 1024,
        Height: 1024,
        Format: float,
        NumChannels: 1,
    };
    seen(
        Memory::Device,
        SIZE,
        || output(|array| unsafe { sys::cuArrayCreate_v2(array, &flat) }),
        destroy,
    );
    let deep = sys::CUDA_ARRAY3D_DESCRIPTOR {
        Width: 128,
        Height: 128,
        Depth: 64,
        Format: half,
        NumChannels: 2,
        Flags: 0,
    };
    seen(
        Memory::Device,
        SIZE,
        || output(|array| unsafe { sys::cuArray3DCreate_v2(array, &deep) }),
        destroy,
    );
    seen(
        Memory::Device,
        SIZE + SIZE / 8,
        || output(|array| unsafe { sys::cuMipmappedArrayCreate(array, &deep, 2) }),
        |array| ok(unsafe { sys::cuMipmappedArrayDestroy(array) }),
    );
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_physical_block_lives_until_it_is_released_and_unmapped() {
    let _device = Device::new();
    let properties = physical_properties();
    let address = output(|address| unsafe { sys::cuMemAddressReserve(address, SIZE, 0, 0, 0) });
    let map = || {
        let handle = output(|handle| unsafe { sys::cuMemCreate(handle, SIZE, &properties, 0) });
        ok(unsafe { sys::cuMemMap(address, SIZE, 0, handle, 0) });
        ok(unsafe { sys::cuMemRelease(handle) });
    };
    seen(Memory::Device, SIZE, map, |()| {
        ok(unsafe { sys::cuMemUnmap(address, SIZE) })
    });

    let guard = Guard::builder()
        .warmup(0)
        .on_violation(OnViolation::Collect)
        .build();
    guard.step(map);
    assert_eq!(guard.finish().usage[0].live, Size::mib(4));
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn the_runtime_api() {
    let _device = Device::new();
    let names = ["libcudart.so", "libcudart.so.13", "libcudart.so.12"];
    let runtime = names
        .into_iter()
        .find_map(|name| unsafe { libloading::Library::new(name) }.ok())
        .unwrap();
    unsafe {
        let free = runtime
            .get::<extern "C" fn(*mut c_void) -> CUresult>("cudaFree")
            .unwrap();
        let malloc = runtime
            .get::<extern "C" fn(*mut *mut c_void, usize) -> CUresult>("cudaMalloc")
            .unwrap();
        ok(free(null_mut()));
        seen(
            Memory::Device,
            SIZE,
            || output(|block| malloc(block, SIZE)),
            |block| ok(free(block)),
        );
    }
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn empty_failed_and_null_calls_count_for_nothing() {
    let device = Device::new();
    let guard = Guard::builder().warmup(0).threshold(0).build();
    guard.step(|| {
        drop(alloc!(device, 0));
        ok(unsafe { sys::cuMemFree_v2(0) });
        assert_eq!(
            unsafe { sys::cuMemAlloc_v2(&mut 0, 1 << 44) },
            CUresult::CUDA_ERROR_OUT_OF_MEMORY
        );
    });
    let report = guard.finish();
    assert_silent(&report);
    assert_eq!(report.usage, []);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_free_that_fails_leaves_the_block_live() {
    let device = Device::new();
    let guard = Guard::builder()
        .warmup(0)
        .on_violation(OnViolation::Collect)
        .build();
    let block = guard.step(|| alloc!(device, SIZE)).leak();
    let without_context =
        std::thread::spawn(move || unsafe { sys::cuMemFreeAsync(block, null_mut()) });
    assert_eq!(
        without_context.join().unwrap(),
        CUresult::CUDA_ERROR_INVALID_CONTEXT
    );
    assert_eq!(guard.finish().usage[0].live, Size::mib(4));
}
