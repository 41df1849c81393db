//! However a trace is damaged, reading it ends in a report or an error, and never in a panic.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

include!("../../../../fuzz/damage.rs");

const SAMPLE: &str = include_str!("../../../../tests/traces/version-1.jsonl");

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

#[test]
fn the_fuzzers_seeds_and_findings_pass() {
    let checks = [
        ("size", size as fn(&[u8])),
        ("suppressions", suppressions),
        ("trace", trace),
    ];
    for (target, check) in checks {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../fuzz/seeds")
            .join(target);
        let files: Vec<_> = folder
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect();
        assert!(!files.is_empty());
        for file in files {
            println!("{}", file.display());
            check(&std::fs::read(file).unwrap());
        }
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
        damages in proptest::collection::vec(any::<u64>(), 1..4),
        rule in proptest::option::of(proptest::sample::select(vec![Rule::Strict, Rule::NoGrowth])),
        warmup in proptest::option::of(prop_oneof![0..4u64, Just(u64::MAX)]),
        threshold in proptest::option::of((0..3000u64).prop_map(Size::bytes)),
    ) {
        let trace = damages.iter().fold(SAMPLE.as_bytes().to_vec(), |trace, &seed| damage(&trace, seed).unwrap());
        trace_under(&trace, Overrides { rule, warmup, threshold, ..Overrides::default() });
    }
}
