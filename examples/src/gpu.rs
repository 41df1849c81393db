//! Finds a GPU, if there is one.

use std::sync::Arc;

use cudarc::driver::CudaContext;

/// The first GPU, if the driver, cuBLAS and NVRTC all load. Otherwise, what is missing.
pub fn usable_gpu() -> Result<Arc<CudaContext>, String> {
    // cudarc panics at the first call into a library that it cannot load, so ask first.
    let libraries = [
        (
            "CUDA driver",
            cudarc::driver::sys::is_culib_present as unsafe fn() -> bool,
        ),
        ("cuBLAS", cudarc::cublas::sys::is_culib_present),
        ("NVRTC", cudarc::nvrtc::sys::is_culib_present),
    ];
    for (name, is_present) in libraries {
        // SAFETY: it loads one of NVIDIA's libraries, as the first call into it would.
        if !unsafe { is_present() } {
            return Err(format!("no {name} found"));
        }
    }
    CudaContext::new(0).map_err(|error| format!("no usable GPU: {error}"))
}
