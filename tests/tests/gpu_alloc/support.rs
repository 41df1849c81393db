//! Contexts, and a kernel that takes its time.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use gpu_guard::alloc::{Buffer, Cuda};
use gpu_guard_tests::child::in_child;

const FILL: &str = r#"
__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void fill(unsigned *values, unsigned len, unsigned value, unsigned long long delay) {
    for (unsigned long long start = now(); now() - start < delay;) {}
    for (unsigned i = threadIdx.x; i < len; i += blockDim.x) values[i] = value;
}
"#;

pub const ONE_BLOCK: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (64, 1, 1),
    shared_mem_bytes: 0,
};

pub fn context() -> Arc<CudaContext> {
    CudaContext::new(0).unwrap()
}

/// A context in which cudarc orders nothing across streams.
pub fn untracked_context() -> Arc<CudaContext> {
    let context = context();
    // SAFETY: the tests that use it keep to one stream, or race only on the values of integers.
    unsafe { context.disable_event_tracking() };
    context
}

/// `fill(values, len: u32, value: u32, delay_in_nanoseconds: u64)`.
pub struct Fill(pub CudaFunction);

impl Fill {
    pub fn new(context: &Arc<CudaContext>) -> Self {
        let module = context.load_module(cudarc::nvrtc::compile_ptx(FILL).unwrap());
        Self(module.unwrap().load_function("fill").unwrap())
    }

    pub fn launch(
        &self,
        stream: &CudaStream,
        buffer: &mut Buffer<u32, Cuda>,
        value: u32,
        delay: Duration,
    ) {
        let (len, delay) = (buffer.len() as u32, delay.as_nanos() as u64);
        let mut kernel = stream.launch_builder(&self.0);
        kernel.arg(buffer).arg(&len).arg(&value).arg(&delay);
        // SAFETY: these are the kernel's arguments.
        unsafe { kernel.launch(ONE_BLOCK) }.unwrap();
    }
}

/// Runs `test` where no other test can synchronise the device or change its settings.
pub fn alone(test: impl FnOnce()) {
    let ran = in_child(&[], test);
    assert!(ran.succeeded(), "{}", ran.stderr);
}
