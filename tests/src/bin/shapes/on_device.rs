//! Programs that lose device memory with no block to show for it. Without `leak`, each is cured.

use std::collections::HashMap;

use gpu_guard::{guarded, steady_state};

use crate::is_given;
use crate::memory::Block;

const MIB: usize = 1 << 20;
const KERNEL: &std::ffi::CStr =
    c".version 7.0\n.target sm_70\n.address_size 64\n.entry apply() { ret; }";

pub fn shape(name: &str) -> Option<fn()> {
    Some(match name {
        "streams" => || repeat(300, stream),
        "strict_streams" => || repeat_strictly(stream),
        "events" => || repeat(300, events),
        "strict_events" => || repeat_strictly(events),
        "many_events" => many_events,
        "textures" => textures,
        "contexts" => || repeat(20, job),
        "modules" => modules,
        "reloaded_module" => reloaded_module,
        "fragments" => fragments,
        "pool_keeps" => pool_keeps,
        "beside_the_pool" => || repeat(200, beside_the_pool),
        "long_beside_the_pool" => || repeat(2000, beside_the_pool),
        _ => return None,
    })
}

/// Each step also has a temporary, as any framework's does.
#[guarded]
fn repeat(steps: usize, mut work: impl FnMut(usize)) {
    #[steady_state(rule = "no_leak")]
    for step in 0..steps {
        Block::new(2 * MIB);
        work(step);
    }
}

#[guarded]
fn repeat_strictly(mut work: impl FnMut(usize)) {
    #[steady_state]
    for step in 0..20 {
        work(step);
    }
}

fn stream(_: usize) {
    let stream = create!(cuStreamCreate(1)); // blame: object
    if !is_given("leak") {
        driver!(cuStreamDestroy_v2(stream));
    }
}

fn events(_: usize) {
    let timers = [(); 2].map(|()| create!(cuEventCreate(0))); // blame: object
    if !is_given("leak") {
        timers
            .into_iter()
            .for_each(|it| driver!(cuEventDestroy_v2(it)));
    }
}

/// More events come and go than the guard watches for good.
fn many_events() {
    repeat(300, |step| {
        (0..200).for_each(|_| driver!(cuEventDestroy_v2(create!(cuEventCreate(2)))));
        events(step);
    });
}

fn textures() {
    // A `CUDA_RESOURCE_DESC` of linear memory with one channel of `f32`, and default options.
    let (mut resource, options) = ([0u64; 18], [0u64; 13]);
    resource[..4].copy_from_slice(&[2, create!(cuMemAlloc_v2(4096)), 1 << 32 | 0x20, 4096]);
    repeat(100, |_| {
        let texture = create!(cuTexObjectCreate(resource.as_ptr(), options.as_ptr(), 0)); // blame: object
        if !is_given("leak") {
            driver!(cuTexObjectDestroy(texture));
        }
    });
}

/// Destroying the job's context is all the tidying that it needs.
fn job(_: usize) {
    let context = create!(cuCtxCreate_v2(0, 0)); // blame: object
    create!(cuStreamCreate(1));
    match is_given("leak") {
        true => _ = create!(cuCtxPopCurrent_v2()),
        false => {
            create!(cuMemAlloc_v2(4 * MIB));
            driver!(cuCtxDestroy_v2(context));
        }
    }
}

/// A cache of kernels whose key never recurs, or one that fills with a dozen shapes.
fn modules() {
    let (mut cache, mut random) = (HashMap::new(), fastrand::Rng::with_seed(1));
    repeat(300, |step| {
        let key = if is_given("leak") {
            step
        } else {
            random.usize(..12)
        };
        let load = || create!(cuModuleLoadData(KERNEL.as_ptr())); // blame: object
        cache.entry(key).or_insert_with(load);
    });
}

fn reloaded_module() {
    repeat_strictly(|step| {
        if is_given("leak") || step < 3 {
            let module = create!(cuModuleLoadData(KERNEL.as_ptr())); // blame: object
            driver!(cuModuleUnload(module));
        }
    });
}

/// Has the driver's pool keep all that it has ever needed, as frameworks do.
fn keep_pool() {
    const RELEASE_THRESHOLD: u64 = 4;
    let all = u64::MAX;
    driver!(cuMemPoolSetAttribute(
        create!(cuDeviceGetMemPool(0)),
        RELEASE_THRESHOLD,
        &raw const all
    ));
}

/// 1 GiB is in use throughout, but ever larger blocks do not fit in the holes that smaller ones leave.
fn fragments() {
    keep_pool();
    let (mut columns, mut random) = (Vec::with_capacity(8192), fastrand::Rng::with_seed(1));
    repeat(300, |step| {
        columns.retain(|_| random.u8(..50) != 0);
        let size = if is_given("leak") {
            (MIB / 8) << (2 * (step / 60))
        } else {
            2 * MIB
        };
        let live: usize = columns.iter().map(|(size, _)| size).sum();
        columns.extend((0..(1024 * MIB - live) / size).map(|_| (size, Block::new(size))));
        driver!(cuCtxSynchronize());
    });
}

/// The pool grows with each larger batch, right up to the end, and all of that was needed.
fn pool_keeps() {
    keep_pool();
    repeat(300, |step| {
        let _layers =
            [(); 3].map(|()| Vec::from_iter((0..=step / 20).map(|_| Block::new(32 * MIB))));
        driver!(cuCtxSynchronize());
    });
}

fn beside_the_pool(_: usize) {
    let block = create!(cuMemAlloc_v2(2 * MIB)); // blame: object
    if !is_given("leak") {
        driver!(cuMemFree_v2(block));
    }
}
