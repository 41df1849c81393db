#![no_main]

include!("../damage.rs");

libfuzzer_sys::fuzz_target!(|input: &[u8]| gpu_guard::cli::fuzzing::trace(input));

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    // A quarter of the changes are libFuzzer's own.
    let changed = damage(&data[..size], seed.into()).filter(|_| !seed.is_multiple_of(4));
    let Some(changed) = changed else {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    };
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
});
