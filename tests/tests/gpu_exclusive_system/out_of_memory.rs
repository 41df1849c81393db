use cudarc::driver::{CudaContext, result};
use gpu_guard::Guard;
use gpu_guard::alloc::{Allocator, Cache, Cuda};
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::{MIB, assert_says};

use crate::{GIB, Tenant, alone, nvidia_smi};

#[test]
#[ignore = "needs a GPU"]
fn an_out_of_memory_error_names_the_process_that_caused_it() {
    const HOG: &str = "TEST_HOG";
    let _alone = alone();
    // The victim is a process of this test too, and must not start a second hog.
    let hog = std::env::var_os(HOG)
        .is_none()
        .then(|| Tenant::start(|free| free - 3 * GIB));
    let pid = hog.as_ref().map_or(0, |hog| hog.0.id()).to_string();
    let ran = in_child(&[(HOG, &pid)], || {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let guard = Guard::builder().name("train").warmup(3).build();
        for _ in 0..3 {
            let step = || {
                let _activations = stream.alloc_zeros::<u8>(GIB)?;
                stream.alloc_zeros::<u8>(4 * GIB)
            };
            assert!(guard.step(step).is_err());
        }
        nvidia_smi();
    });
    println!("{}{}", ran.stdout, ran.stderr);
    assert!(ran.succeeded());
    assert_eq!(ran.stderr.matches("gpu-guard: out of memory").count(), 1);
    assert_says(
        &ran.stderr,
        &[
            "out of memory on cuda:0: 4.00 GiB requested (`train`, step 1)",
            "of cuda:0: 1.00 GiB in sites",
            &format!("other processes: process {pid} (gpu_exclusive_s) holds"),
            "other processes hold most of what is used",
            "1.00 GiB in 1 block at",
            "gpu_exclusive_system/out_of_memory.rs:",
        ],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_refusal_that_a_cache_recovers_from_is_not_explained() {
    let _alone = alone();
    let ran = in_child(&[], || {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let cache = Cache::new(Cuda::new(stream)).unwrap().keyed("hidden");
        let free = result::mem_get_info().unwrap().0;
        // An outgrown buffer is replaced by one a quarter larger than the request, if that fits.
        let guard = Guard::builder().build();
        guard.step(|| [MIB, free / 10 * 9].map(|len| cache.alloc::<u8>(len).unwrap().len()));
        guard.step(|| ());
        assert_eq!(cache.stats().held.current.get(), (free / 10 * 9) as u64);
    });
    assert_eq!((ran.succeeded(), &*ran.stderr), (true, ""));
}
