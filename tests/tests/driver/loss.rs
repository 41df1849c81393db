//! CUPTI dies, or another tool has it too.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpu_guard::{Check, Watch};
use gpu_guard_tests::verdict::*;

use crate::either::calls::*;
use crate::either::loss::assert_fell_back;
use crate::stand_in::{function, passes};

#[test]
fn a_fatal_error_is_named_in_a_warning() {
    let ran = passes(&[], || {
        use_device(0);
        let report = train(no_growth(), |step| {
            free_async(pooled(SIZE));
            if step == 5 {
                unsafe { function::<extern "C" fn(i32)>("stand_in_fatal_error")(8) };
            }
        });
        assert_fell_back(&report, "fatal error 8");
    });
    assert_says(&ran.stderr, &["CUPTI stopped with its fatal error 8"]);
}

/// Subscribes as a profiler that can share CUPTI, and says whether it could.
fn profiler_starts() -> bool {
    type Subscribe =
        extern "C" fn(*mut *mut c_void, extern "C" fn(), *mut c_void, *mut [u64; 5]) -> i32;
    extern "C" fn ignore() {}
    let mut options = [40, 0, 0, 0, 1];
    let subscribe = unsafe { function::<Subscribe>("cuptiSubscribe_v2") };
    subscribe(&mut null_mut(), ignore, null_mut(), &mut options) == 0
}

fn leak_is_caught_at_its_line() {
    use_device(0);
    let report = train(no_growth(), |_| _ = plain(SIZE));
    assert_verdict(&report.violations[0], Check::Growth, 3, SIZE);
    assert_says(
        &report,
        &["CUDA driver (CUPTI 13.3)", "cuMemAlloc_v2(block"],
    );
}

driver_test! {
    with ("STAND_IN_CUPTI", "130300");
    fn a_guard_starts_beside_a_profiler() {
        assert!(profiler_starts());
        leak_is_caught_at_its_line();
    }
}

driver_test! {
    with ("STAND_IN_CUPTI", "130300");
    fn a_profiler_starts_beside_a_guard() {
        leak_is_caught_at_its_line();
        assert!(profiler_starts());
        leak_is_caught_at_its_line();
    }
}

driver_test! {
    fn an_older_cupti_has_one_subscriber() {
        assert!(profiler_starts());
        use_device(0);
        assert_fell_back(&train(no_growth(), |_| free_async(pooled(SIZE))), "CUPTI is taken");
    }
}

driver_test! {
    with ("STAND_IN_POOLS", "0");
    fn the_counters_of_a_device_with_no_pool_watch_nothing() {
        use_device(0);
        let report = train(no_growth().watch(Watch::Counters), |_| _ = plain(SIZE));
        assert_eq!(report.watched, []);
        assert_says(&report, &["is blind to the GPU", "had nothing to watch"]);
    }
}

driver_test! {
    with ("STAND_IN_ENTRIES", "0");
    fn a_thread_whose_entries_cupti_has_stopped_telling_is_still_judged_rightly() {
        use_device(0);
        assert_silent(&train(no_growth(), |_| {
            let blocks = [plain(SIZE), pooled(SIZE)];
            ok(unsafe { cudarc::driver::sys::cuStreamDestroy_v2(new_stream()) });
            (free(blocks[0]), free_async(blocks[1])).0
        }));
        let report = train(no_growth(), |_| _ = pooled(SIZE));
        assert_verdict(&report.violations[0], gpu_guard::Check::Growth, 3, SIZE);
    }
}

driver_test! {
    fn callbacks_are_switched_only_while_no_other_thread_calls_the_driver() {
        use cudarc::driver::sys::{cuEventCreate, cuEventDestroy_v2};
        let switched_off = unsafe { crate::stand_in::function::<extern "C" fn() -> i32>("stand_in_switched_off") };
        let events = |count| {
            use_device(0);
            for _ in 0..count {
                ok(unsafe { cuEventDestroy_v2(output(|event| cuEventCreate(event, 0))) });
            }
        };
        let guard = no_growth().build();
        for _ in 0..1100 {
            guard.step(|| std::thread::spawn(move || events(100)).join().unwrap());
        }
        assert_eq!(switched_off(), 0);
        (0..3000).for_each(|_| guard.step(|| events(100)));
        assert!(switched_off() > 0);
        assert_silent(&guard.finish());
    }
}
