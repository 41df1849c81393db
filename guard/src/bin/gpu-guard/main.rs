//! The `gpu-guard` command line. Its code is in the library, whose engine it replays traces through.

fn main() -> std::process::ExitCode {
    gpu_guard::cli::main()
}

/// This file is also the library that `gpu-guard run` has the CUDA driver load: see `build.rs`.
#[cfg(target_os = "linux")]
mod library {
    std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/loader.s")));

    /// The driver calls this as it starts. Code here must use no thread-local, which a program reaches otherwise
    /// than a library does.
    #[unsafe(no_mangle)]
    extern "C" fn InitializeInjection() -> std::ffi::c_int {
        gpu_guard::cli::inject();
        1
    }
}
