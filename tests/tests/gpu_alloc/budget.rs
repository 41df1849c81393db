//! A budget on plain cudarc. It is process-wide, so each test runs alone.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
use gpu_guard::Size;
use gpu_guard::alloc::{Allocator, Budget, Cuda, Error};
use gpu_guard_tests::verdict::MIB;

use crate::support::{alone, context};

#[test]
#[ignore = "needs a GPU"]
fn a_budget_preallocates_caps_and_keeps() {
    alone(|| {
        let context = context();
        let stream = context.default_stream();
        let budget = Budget::new().preallocate(Size::mib(256)).cap(Size::gib(1));
        let pool = budget.apply(&context).unwrap();
        assert_eq!(pool.held().unwrap().current, Size::mib(256));
        assert_eq!(pool.in_use().unwrap().peak, Size::ZERO);

        let take = || stream.alloc_zeros::<u8>(64 * MIB);
        let live: Vec<_> = (0..16).map(|_| take().unwrap()).collect();
        assert_eq!(take().unwrap_err(), DriverError(CUDA_ERROR_OUT_OF_MEMORY));
        let error = Cuda::new(stream.clone()).alloc::<u8>(MIB).unwrap_err();
        assert!(
            matches!(error, Error::CapReached { in_use, .. } if in_use == Size::gib(1)),
            "{error}"
        );

        drop(live);
        stream.synchronize().unwrap();
        assert_eq!(pool.held().unwrap().current, Size::gib(1));
        pool.trim().unwrap();
        assert_eq!(pool.held().unwrap().current, Size::ZERO);
        assert_eq!(take().unwrap().len(), 64 * MIB);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_budget_outlives_its_handle_and_errors_until_another_replaces_it() {
    alone(|| {
        let context = context();
        let stream = context.default_stream();
        let cap = Budget::new()
            .cap(Size::mib(100))
            .apply(&context)
            .unwrap()
            .cap();
        assert_eq!(cap, Some(Size::mib(96)));

        let beyond = Size::bytes(2 * context.total_mem().unwrap() as u64);
        let error = Budget::new()
            .preallocate(beyond)
            .apply(&context)
            .unwrap_err();
        assert!(matches!(error, Error::DeviceFull { .. }), "{error}");
        for bad in [Budget::new().cap(f64::NAN), Budget::new().cap(Size::mib(1))] {
            assert!(matches!(bad.apply(&context), Err(Error::Invalid { .. })));
        }
        let earlier = stream.alloc_zeros::<u8>(96 * MIB).unwrap();
        assert!(stream.alloc_zeros::<u8>(MIB).is_err());

        let half = Budget::new().cap(0.5).apply(&context).unwrap();
        let _later = stream.alloc_zeros::<u8>(200 * MIB).unwrap();
        assert_eq!(half.in_use().unwrap().current, Size::mib(200));
        assert_eq!(stream.clone_dtoh(&earlier.slice(..2)).unwrap(), [0, 0]);
        drop(earlier);
        context.synchronize().unwrap();
    });
}
