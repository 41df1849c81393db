//! A buffer goes wherever a `CudaSlice` does.

use cudarc::driver::{CudaSlice, PushKernelArg};
use gpu_guard::alloc::{
    Allocator, Cache, CompareError, Cuda, Error, GuardedAllocator, Pool, Tolerance, compare_caching,
};
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::math::{CudaMath, HostMath, Math};
use gpu_guard_examples::model::Model;

use crate::support::{Fill, ONE_BLOCK, context};

#[test]
#[ignore = "needs a GPU"]
fn copies_views_and_launches_work_on_either_kind_of_stream() {
    for stream in [context().default_stream(), context().new_stream().unwrap()] {
        let gpu = Pool::new(Cuda::new(stream.clone())).unwrap();
        let mut source = gpu.alloc::<u32>(6).unwrap();
        let mut target = gpu.alloc_zeros::<u32>(8).unwrap();
        stream
            .memcpy_htod(&[1, 2, 3, 4, 5, 6], &mut source)
            .unwrap();
        stream
            .memcpy_dtod(&source.slice(1..3), &mut target.slice_mut(2..4))
            .unwrap();

        let fill = Fill::new(stream.context());
        let (_, mut end) = target.split_at_mut(6);
        let mut kernel = stream.launch_builder(&fill.0);
        kernel.arg(&mut end).arg(&2u32).arg(&9u32).arg(&0u64);
        // SAFETY: these are the kernel's arguments.
        unsafe { kernel.launch(ONE_BLOCK) }.unwrap();

        let expected = [0, 0, 2, 3, 0, 0, 9, 9];
        let as_slice: &CudaSlice<u32> = &target;
        assert_eq!(stream.clone_dtoh(as_slice).unwrap(), expected);
        assert_eq!(stream.clone_dtoh(&target).unwrap(), expected);
        assert_eq!(target.to_host().unwrap(), expected);
        assert!(target.try_slice_mut(..9).is_none());
        assert_eq!(target.as_view_mut().len(), target.len());

        let mut empty = gpu.alloc_zeros::<u32>(0).unwrap();
        empty.write(&[]).unwrap();
        assert!(empty.to_host().unwrap().is_empty() && empty.as_view().is_empty());
        drop((source, target, empty, gpu));
        stream.synchronize().unwrap();
    }
}

fn losses<M: Math>(math: &M, gpu: impl Allocator<Backend = M::Backend>) -> Vec<f32> {
    let mut model = Model::new(math, &gpu, 64, 300).unwrap();
    let batches = spirals(2000, 300);
    batches
        .iter()
        .map(|batch| model.step(&gpu, batch).unwrap().loss)
        .collect()
}

#[test]
#[ignore = "needs a GPU"]
fn cublas_and_kernels_compute_what_the_host_does() {
    let expected = losses(&HostMath, HostMath.backend());
    for stream in [context().default_stream(), context().new_stream().unwrap()] {
        let math = CudaMath::new(stream).unwrap();
        let direct = losses(&math, GuardedAllocator::new(math.backend()));
        assert_eq!(losses(&math, Pool::new(math.backend()).unwrap()), direct);
        assert_eq!(losses(&math, Cache::new(math.backend()).unwrap()), direct);
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() < 5e-3;
        assert!(
            direct.iter().zip(&expected).all(is_close),
            "{direct:?} {expected:?}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_stale_read_on_the_device_is_caught() {
    let compare = |zeroed: bool| {
        compare_caching(crate::backend(), Tolerance::EXACT, |gpu, results| {
            let cache = Cache::new(gpu)?;
            for _ in 0..2 {
                let values = if zeroed {
                    cache.alloc_zeros(4)
                } else {
                    cache.alloc::<f32>(4)
                };
                results.record("values", &values?.to_host()?);
            }
            Ok(())
        })
    };
    assert_eq!(compare(true).unwrap().recycled, 1);
    assert!(matches!(compare(false), Err(CompareError::Differs(d)) if d.occurrence == 2));
}

#[test]
#[ignore = "needs a GPU"]
fn more_than_the_device_has_is_an_error_and_the_pool_goes_on() {
    let total = context().total_mem().unwrap();
    let pool = Pool::new(crate::backend()).unwrap();
    for error in [
        pool.alloc::<u8>(total + 1),
        pool.backend().alloc::<u8>(4 * total),
    ] {
        let Err(Error::DeviceFull { memory, .. }) = error else {
            panic!("{error:?}")
        };
        assert_eq!(memory.unwrap().total.get(), total as u64);
    }
    assert_eq!(pool.alloc_from(&[3u8]).unwrap().to_host().unwrap(), [3]);
}
