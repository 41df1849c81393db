// The fuzzer and the library's tests both include this file.

/// Makes one change to a trace, unless it has nothing of the kind that the seed picks. Nearly every
/// change of a byte ends in a syntax error, so most of these keep each line valid.
fn damage(trace: &[u8], seed: u64) -> Option<Vec<u8>> {
    const KEYS: &str = "size used transient allowed threshold warmup stack line column us max";
    let mut random = fastrand::Rng::with_seed(seed);
    let edges = [
        u16::MAX.into(),
        u32::MAX.into(),
        i64::MAX as u64,
        u64::MAX - 1,
        u64::MAX,
    ];
    let number = match random.u8(..4) {
        0 => random.u64(..6),
        1 => random.u64(..20_000),
        2 => random.choice(edges)?,
        _ => random.u64(..) >> random.u32(..64),
    };
    let number = number.to_string();

    let mut lines: Vec<_> = trace.split_inclusive(|&byte| byte == b'\n').collect();
    let (here, there) = (random.choice(0..lines.len())?, random.usize(..lines.len()));
    let mut runs = Vec::from_iter(trace.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    let numbers = Vec::from_iter((1..runs.len()).filter(|&at| runs[at][0].is_ascii_digit()));
    match random.u8(..12) {
        0 => _ = lines.remove(here),
        1 => lines.insert(there, lines[here]),
        2 => lines.swap(here, there),
        3 => {
            let at = random.usize(..trace.len());
            return Some([&trace[..at], &[random.u8(..)], &trace[at + 1..]].concat());
        }
        4..7 => {
            runs[random.choice(numbers)?] = number.as_bytes();
            return Some(runs.concat());
        }
        // Every number of one field changes.
        7..10 => {
            let key = format!("\"{}\":", random.choice(Vec::from_iter(KEYS.split(' ')))?);
            for at in numbers {
                if runs[at - 1].ends_with(key.as_bytes()) {
                    runs[at] = number.as_bytes();
                }
            }
            return Some(runs.concat());
        }
        // One quoted word takes the place of another.
        _ => {
            let mut parts: Vec<_> = trace.split(|&byte| byte == b'"').collect();
            let values = Vec::from_iter((1..parts.len()).filter(|&at| parts[at - 1] == b":"));
            let (&old, &new) = (random.choice(&values)?, random.choice(&values)?);
            parts[old] = parts[new];
            return Some(parts.join(&b'"'));
        }
    }
    Some(lines.concat())
}
