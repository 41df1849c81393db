//! Finds a GPU, if there is one.

use std::sync::Arc;

use cudarc::driver::CudaContext;

/// The first GPU, if the driver, cuBLAS and NVRTC all load. Otherwise, what is missing.
pub fn usable_gpu() -> Result<Arc<CudaContext>, String> {
    // cudarc panics at the first call into a library that it cannot load, so ask first. Its own
    // `is_culib_present` does not exist where another crate has chosen `dynamic-linking`.
    let libraries: [(&str, &[&str]); 3] = [
        ("CUDA driver", &["cuda", "nvcuda"]),
        ("cuBLAS", &["cublas"]),
        ("NVRTC", &["nvrtc"]),
    ];
    for (name, stems) in libraries {
        let mut files = stems
            .iter()
            .copied()
            .flat_map(cudarc::get_lib_name_candidates);
        // SAFETY: it loads one of NVIDIA's libraries, as the first call into it would.
        if !files.any(|file| unsafe { libloading::Library::new(file) }.is_ok()) {
            return Err(format!("no {name} found"));
        }
    }
    CudaContext::new(0).map_err(|error| format!("no usable GPU: {error}"))
}
