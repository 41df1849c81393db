#![no_main]

use gpu_guard::cli::fuzzing::Damage;

libfuzzer_sys::fuzz_target!(|input: &[u8]| gpu_guard::cli::fuzzing::trace(input));

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let damage = damage(fastrand::Rng::with_seed(seed.into()));
    let Some(changed) = damage.and_then(|damage| damage.apply(&data[..size])) else {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    };
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
});

/// `None` leaves the change to libFuzzer.
fn damage(mut random: fastrand::Rng) -> Option<Damage> {
    let [here, there] = [(); 2].map(|()| random.usize(..));
    let number = match random.u8(..3) {
        0 => random.u64(..8),
        1 => u64::MAX >> random.u32(..64),
        _ => random.u64(..) >> random.u32(..64),
    };
    Some(match random.u8(..8) {
        0 => Damage::Drop(here),
        1 => Damage::Copy(here, there),
        2 => Damage::Swap(here, there),
        3 => Damage::Word(here, there),
        4 | 5 => Damage::Number(here, number),
        _ => return None,
    })
}
