//! The guard, switched on, judging plain cudarc on a GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys};

macro_rules! test {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        #[ignore = "needs a GPU"]
        fn $name() $body
    };
}

/// The form in which the tests that also run against the stand-ins are written.
macro_rules! driver_test {
    ($(with $variable:expr;)? fn $name:ident() $body:block) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            let ran = gpu_guard_tests::child::in_child(&[$($variable)?], || $body);
            assert!(ran.succeeded(), "{:?}\n{}", ran.code, ran.stderr);
        }
    };
}

#[collapse_debuginfo(yes)]
macro_rules! alloc {
    ($device:expr, $bytes:expr) => {
        $device.stream.alloc_zeros::<u8>($bytes).unwrap()
    };
}

#[path = "../cases/mod.rs"]
mod cases;
mod counters;
#[path = "../driver/either/mod.rs"]
mod either;
mod examples;
mod forms;
mod graphs;
mod imports;
mod libraries;
mod objects;
mod other_languages;
#[path = "../cases/run.rs"]
mod run;
mod windows;

type Buffer = CudaSlice<u8>;

struct Device {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
}

impl Device {
    const MEMORY: gpu_guard::Memory = gpu_guard::Memory::Device;

    fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        Self {
            stream: context.default_stream(),
            context,
        }
    }

    fn backend(&self) -> gpu_guard::alloc::Cuda {
        gpu_guard::alloc::Cuda::new(self.stream.clone())
    }

    fn filled(&self, bytes: usize) -> Buffer {
        self.stream.clone_htod(&vec![1; bytes]).unwrap()
    }

    fn synchronize(&self) {
        self.stream.synchronize().unwrap();
    }

    /// cudarc frees a slice without making its context current.
    fn attach_thread(&self) {
        self.context.bind_to_thread().unwrap();
    }

    fn pool(&self) -> sys::CUmemoryPool {
        let mut pool = std::ptr::null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuDeviceGetMemPool(&mut pool, self.context.cu_device()) }
            .result()
            .unwrap();
        pool
    }

    fn bytes_in_use(&self) -> Option<gpu_guard::Size> {
        self.synchronize();
        let (attribute, mut bytes) = (
            sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            0u64,
        );
        // SAFETY: the attribute is a 64-bit number.
        unsafe { sys::cuMemPoolGetAttribute(self.pool(), attribute, (&raw mut bytes).cast()) }
            .result()
            .unwrap();
        Some(bytes.into())
    }
}
