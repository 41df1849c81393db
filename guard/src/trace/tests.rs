//! However a trace is damaged, reading it ends in a report or an error, and never in a panic.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::replay::Overrides;
use crate::fuzzing::{digest, trace_under};
use crate::{Rule, Size};

const SAMPLE: &str = include_str!("../../../tests/traces/version-1.jsonl");

#[test]
fn a_trace_opens_wherever_a_kill_cuts_it() {
    let whole = SAMPLE.trim_end().len();
    for end in (SAMPLE.find('\n').unwrap()..whole).step_by(3) {
        let run = digest(&SAMPLE.as_bytes()[..end], Overrides::default())
            .unwrap_or_else(|error| panic!("{end}: {error}"));
        assert!(
            !run.processes[0].complete && run.processes[0].warnings.len() == 1,
            "{end}: {run:?}"
        );
    }
}

#[derive(Clone, Debug)]
enum Damage {
    Drop(Index),
    Copy(Index, Index),
    Swap(Index, Index),
    Byte(Index, u8),
    Number(Index, u64),
    /// Every number after that key.
    Field(&'static str, u64),
    /// One quoted word in place of another.
    Word(Index, Index),
}

fn damage() -> impl Strategy<Value = Damage> {
    let at = any::<Index>;
    let edges = [
        u64::from(u16::MAX),
        u32::MAX.into(),
        i64::MAX as u64,
        u64::MAX - 1,
        u64::MAX,
    ];
    let number = move || {
        prop_oneof![
            0..6u64,
            0..20_000u64,
            proptest::sample::select(edges.to_vec())
        ]
    };
    let keys = vec![
        "size",
        "used",
        "transient",
        "allowed",
        "threshold",
        "warmup",
        "stack",
        "line",
        "column",
        "us",
        "max",
    ];
    prop_oneof![
        1 => at().prop_map(Damage::Drop),
        1 => (at(), at()).prop_map(|(from, to)| Damage::Copy(from, to)),
        1 => (at(), at()).prop_map(|(a, b)| Damage::Swap(a, b)),
        1 => (at(), any::<u8>()).prop_map(|(at, byte)| Damage::Byte(at, byte)),
        3 => (at(), number()).prop_map(|(at, number)| Damage::Number(at, number)),
        3 => (proptest::sample::select(keys), number()).prop_map(|(key, number)| Damage::Field(key, number)),
        2 => (at(), at()).prop_map(|(a, b)| Damage::Word(a, b)),
    ]
}

impl Damage {
    fn apply(&self, trace: Vec<u8>) -> Vec<u8> {
        let mut lines: Vec<&[u8]> = trace.split_inclusive(|&byte| byte == b'\n').collect();
        let mut runs: Vec<&[u8]> = trace
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
            .collect();
        let numbers: Vec<usize> = (1..runs.len())
            .filter(|&at| runs[at][0].is_ascii_digit())
            .collect();
        let count = lines.len();
        match *self {
            Self::Drop(at) => drop(lines.remove(at.index(count))),
            Self::Copy(from, to) => lines.insert(to.index(count), lines[from.index(count)]),
            Self::Swap(a, b) => lines.swap(a.index(count), b.index(count)),
            Self::Byte(at, byte) => {
                let at = at.index(trace.len());
                return [&trace[..at], &[byte], &trace[at + 1..]].concat();
            }
            Self::Number(at, number) => {
                let number = number.to_string();
                runs[*at.get(&numbers)] = number.as_bytes();
                return runs.concat();
            }
            Self::Field(key, number) => {
                let (key, number) = (format!("\"{key}\":"), number.to_string());
                for at in numbers {
                    if runs[at - 1].ends_with(key.as_bytes()) {
                        runs[at] = number.as_bytes();
                    }
                }
                return runs.concat();
            }
            Self::Word(a, b) => {
                let mut parts: Vec<&[u8]> = trace.split(|&byte| byte == b'"').collect();
                let values: Vec<usize> = (1..parts.len())
                    .filter(|&at| parts[at - 1] == b":")
                    .collect();
                parts[*a.get(&values)] = parts[*b.get(&values)];
                return parts.join(&b'"');
            }
        }
        lines.concat()
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(2000, |cases| cases.parse().unwrap()),
        ..Config::default()
    })]

    #[test]
    fn damage_never_panics(
        damages in proptest::collection::vec(damage(), 1..4),
        rule in proptest::option::of(proptest::sample::select(vec![Rule::Strict, Rule::NoGrowth])),
        warmup in proptest::option::of(prop_oneof![0..4u64, Just(u64::MAX)]),
        threshold in proptest::option::of((0..3000u64).prop_map(Size::bytes)),
    ) {
        let trace = damages.iter().fold(SAMPLE.as_bytes().to_vec(), |trace, damage| damage.apply(trace));
        trace_under(&trace, Overrides { rule, warmup, threshold, spike: None });
    }
}
