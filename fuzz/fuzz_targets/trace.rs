#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gpu_guard::fuzzing::trace(input));

// Nearly every change of a byte ends in a syntax error, so most changes keep each line valid.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let lines = data[..size].split_inclusive(|&byte| byte == b'\n');
    let mut lines: Vec<Vec<u8>> = lines.map(Vec::from).collect();
    if lines.len() < 2 || random.u8(..4) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let [here, there] = [(); 2].map(|()| random.usize(1..lines.len()));
    match random.u8(..6) {
        0 => drop(lines.remove(here)),
        1 => lines.insert(here, lines[there].clone()),
        2 => lines.swap(here, there),
        3 => lines[here] = with_text_of(&lines[here], &lines[there], &mut random),
        _ => lines[here] = with_another_number(&lines[here], &mut random),
    }
    let changed = lines.concat();
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
});

fn with_text_of(line: &[u8], other: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let [mut parts, others] =
        [line, other].map(|line| line.split(|&byte| byte == b'"').collect::<Vec<_>>());
    let at = random.usize(..parts.len()) | 1;
    if let (Some(part), Some(text)) = (
        parts.get_mut(at),
        others.get(random.usize(..others.len()) | 1),
    ) {
        *part = text;
    }
    parts.join(&b'"')
}

fn with_another_number(line: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let number = match random.u8(..3) {
        0 => random.u64(..8),
        1 => u64::MAX >> random.u32(..64),
        _ => random.u64(..) >> random.u32(..64),
    };
    let number = number.to_string();
    let mut runs: Vec<&[u8]> = line
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .collect();
    let numbers: Vec<_> = runs
        .iter_mut()
        .filter(|run| run[0].is_ascii_digit())
        .collect();
    if let Some(run) = random.choice(numbers) {
        *run = number.as_bytes();
    }
    runs.concat()
}
