//! The `gpu-guard` command line. Its code is in the library, whose engine it replays traces through.

fn main() -> std::process::ExitCode {
    gpu_guard::cli::main()
}
