#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gpu_guard::cli::fuzzing::suppressions(input));
