//! Each block, and each failure, is put down to the place where it belongs.

use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_guard::Guard;
use gpu_guard_tests::verdict::*;

use crate::either::calls::*;
use crate::stand_in::passes;

const TWO_DEVICES: (&str, &str) = ("STAND_IN_DEVICES", "2");
const TOO_MUCH: usize = 1 << 44;

/// Properties with the numbers of a type of location and its id. cudarc names only those that it knows.
fn located(kind: u32, id: u32) -> [u32; 22] {
    let mut properties = [0; 22];
    properties[..4].copy_from_slice(&[1, 0, kind, id]);
    properties
}

/// A stream of the second device, with the first as the thread's.
fn foreign_stream() -> sys::CUstream {
    use_device(1);
    let stream = new_stream();
    use_device(0);
    stream
}

fn foreign_pool() -> sys::CUmemoryPool {
    output(|pool| unsafe { sys::cuMemPoolCreate(pool, located(1, 1).as_ptr().cast()) })
}

#[track_caller]
fn place_of(allocate: impl FnOnce(*mut u64) -> sys::CUresult) -> String {
    comes_and_goes(SIZE, || free(output(allocate)))
        .place
        .to_string()
}

driver_test! {
    with TWO_DEVICES;
    fn a_block_on_another_device_is_told_from_the_many_before_it() {
        let stream = foreign_stream();
        let guard = no_growth().build();
        for step in 1..=40 {
            guard.step(|| {
                (0..20).for_each(|_| free_async(pooled(SIZE)));
                if step == 30 {
                    pooled_on(stream, SIZE);
                } else if step == 40 {
                    use_device(1);
                    pooled(SIZE);
                }
            });
        }
        let usage = guard.finish().usage.into_iter();
        let live: Vec<_> = usage.map(|it| format!("{} {}", it.place, it.live)).collect();
        assert_eq!(live, ["cuda:0 0 B", "cuda:1 8.00 MiB"]);
    }
}

driver_test! {
    with TWO_DEVICES;
    fn the_context_the_stream_or_the_pool_decides_where_a_block_is() {
        let (stream, pool) = (foreign_stream(), foreign_pool());
        let from_pool = |it| unsafe { sys::cuMemAllocFromPoolAsync(it, SIZE, pool, null_mut()) };
        assert_eq!(place_of(|it| unsafe { sys::cuMemAlloc_v2(it, SIZE) }), "cuda:0");
        assert_eq!(place_of(|it| unsafe { sys::cuMemAllocAsync(it, SIZE, stream) }), "cuda:1");
        assert_eq!(place_of(from_pool), "cuda:1");
        use_device(1);
        assert_eq!(place_of(|it| unsafe { sys::cuMemAlloc_v2(it, SIZE) }), "cuda:1");
    }
}

driver_test! {
    with TWO_DEVICES;
    fn only_a_location_on_the_host_is_pinned_memory() {
        use_device(0);
        let locations = [
            (located(1, 1), "cuda:1"),
            (located(2, 0), "pinned memory"),
            (located(3, 1), "pinned memory"),
            // A locality domain has a byte for its device and one for its own number.
            (located(6, 0x0301), "cuda:1"),
            (located(99, 1), "cuda:0"),
        ];
        for (properties, place) in locations {
            let violation = comes_and_goes(SIZE, || unsafe {
                ok(sys::cuMemRelease(output(|it| sys::cuMemCreate(it, SIZE, properties.as_ptr().cast(), 0))));
            });
            assert_eq!(violation.place.to_string(), place);
        }
    }
}

#[track_caller]
fn fails_on_the_second_device(allocate: impl FnOnce(sys::CUstream) -> sys::CUresult) {
    let ran = passes(&[TWO_DEVICES], || {
        let stream = foreign_stream();
        let result = Guard::builder().build().step(|| allocate(stream));
        assert_eq!(result, sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    });
    assert_says(&ran.stderr, &["cuda:1"]);
    assert!(!ran.stderr.contains("cuda:0"), "{}", ran.stderr);
}

#[test]
fn a_failure_is_on_the_device_of_its_stream() {
    fails_on_the_second_device(|stream| unsafe { sys::cuMemAllocAsync(&mut 0, TOO_MUCH, stream) });
}

#[test]
fn a_failure_is_on_the_device_of_its_pool() {
    fails_on_the_second_device(|_| unsafe {
        sys::cuMemAllocFromPoolAsync(&mut 0, TOO_MUCH, foreign_pool(), null_mut())
    });
}

#[test]
fn a_failure_is_on_the_device_of_its_properties() {
    fails_on_the_second_device(|_| unsafe {
        sys::cuMemCreate(&mut 0, TOO_MUCH, located(1, 1).as_ptr().cast(), 0)
    });
}
