//! Raw calls of the driver, and a loop to make them in.

use std::mem::zeroed;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use gpu_guard::{Builder, Check, Guard, OnViolation, Report, Rule, Size, Violation};
use gpu_guard_tests::verdict::*;

pub const SIZE: usize = 4 * MIB;
pub const STEPS: usize = 12;

#[track_caller]
pub fn ok(result: CUresult) {
    assert_eq!(result, CUresult::CUDA_SUCCESS);
}

/// What a call writes through its first parameter.
#[track_caller]
pub fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = unsafe { zeroed() };
    ok(call(&mut value));
    value
}

/// Makes a device's primary context the thread's.
pub fn use_device(ordinal: i32) -> sys::CUcontext {
    ok(unsafe { sys::cuInit(0) });
    let context = output(|context| unsafe { sys::cuDevicePrimaryCtxRetain(context, ordinal) });
    ok(unsafe { sys::cuCtxSetCurrent(context) });
    context
}

pub fn new_stream() -> sys::CUstream {
    output(|stream| unsafe { sys::cuStreamCreate(stream, 1) })
}

pub fn plain(bytes: usize) -> u64 {
    output(|block| unsafe { sys::cuMemAlloc_v2(block, bytes) })
}

pub fn pooled(bytes: usize) -> u64 {
    output(|block| unsafe { sys::cuMemAllocAsync(block, bytes, null_mut()) })
}

pub fn free(block: u64) {
    ok(unsafe { sys::cuMemFree_v2(block) });
}

pub fn free_async(block: u64) {
    ok(unsafe { sys::cuMemFreeAsync(block, null_mut()) });
}

/// Those of ordinary memory on the first device.
pub fn physical_properties() -> sys::CUmemAllocationProp {
    let mut properties: sys::CUmemAllocationProp = unsafe { zeroed() };
    properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    properties
}

pub fn pool_properties() -> sys::CUmemPoolProps {
    let mut properties: sys::CUmemPoolProps = unsafe { zeroed() };
    properties.allocType = physical_properties().type_;
    properties.location = physical_properties().location;
    properties
}

pub fn no_growth() -> Builder {
    let builder = Guard::builder().rule(Rule::NoGrowth);
    builder.on_violation(OnViolation::Collect)
}

/// Takes [`STEPS`] steps, which count from 1.
pub fn train(builder: Builder, mut step: impl FnMut(usize)) -> Report {
    let guard = builder.build();
    (1..=STEPS).for_each(|number| guard.step(|| step(number)));
    guard.finish()
}

/// Checks that a step sees one block of that size and then its free, and gives the violation.
#[track_caller]
pub fn comes_and_goes(bytes: usize, step: impl FnOnce()) -> Violation {
    let builder = Guard::builder().warmup(0);
    let guard = builder.on_violation(OnViolation::Collect).build();
    guard.step(step);
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Allocation, 1, bytes);
    let usage = report.usage.iter().find(|it| it.place == violation.place);
    assert_eq!(usage.unwrap().live, Size::ZERO, "{report}");
    violation.clone()
}

pub fn pooled_on(stream: sys::CUstream, bytes: usize) -> u64 {
    output(|block| unsafe { sys::cuMemAllocAsync(block, bytes, stream) })
}
