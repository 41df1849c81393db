//! Finds a GPU, if there is one.

use std::sync::Arc;

use cudarc::driver::CudaContext;

/// The first GPU, if the driver, cuBLAS and NVRTC all load. Otherwise, what is missing.
pub fn usable_gpu() -> Result<Arc<CudaContext>, String> {
    // cudarc panics at the first call into a library that it cannot load, so ask first. Its own
    // `is_culib_present` does not exist where another crate has chosen `dynamic-linking`.
    let major = cudarc::driver::sys::CUDA_VERSION / 1000;
    let libraries = [
        ("CUDA driver", "cuda", "nvcuda.dll".to_owned()),
        ("cuBLAS", "cublas", format!("cublas64_{major}.dll")),
        ("NVRTC", "nvrtc", format!("nvrtc64_{major}0_0.dll")),
    ];
    for (name, stem, on_windows) in libraries {
        let versioned = [major, 12, 11, 1].map(|version| format!("lib{stem}.so.{version}"));
        let mut files = [format!("lib{stem}.so"), on_windows]
            .into_iter()
            .chain(versioned);
        // SAFETY: it loads one of NVIDIA's libraries, as the first call into it would.
        if !files.any(|file| unsafe { libloading::Library::new(file) }.is_ok()) {
            return Err(format!("no {name} found"));
        }
    }
    CudaContext::new(0).map_err(|error| format!("no usable GPU: {error}"))
}
