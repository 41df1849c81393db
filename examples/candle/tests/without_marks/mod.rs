//! The checks of `leaks`, for the program `unmarked`. A process has one such guard, so each seed has a process.
//! `SEEDS=10` runs more of them.

use crate::leaks::program::{self, Ran};
use crate::leaks::{QUANTIZED, Source, assert_blames, line_of};

fn runs(arguments: &str) -> impl Iterator<Item = Ran> {
    let seeds = std::env::var("SEEDS").map_or(1, |it| it.parse().unwrap());
    let run = move |seed| format!("{arguments} --seed {seed}");
    (1..=seeds).map(move |seed: u64| program::run(env!("CARGO_BIN_EXE_unmarked"), &run(seed), &[]))
}

#[track_caller]
pub fn assert_silent(arguments: &str) {
    runs(arguments).for_each(|ran| ran.assert_silent());
}

/// A rate in a second depends on the machine.
#[track_caller]
pub fn assert_leaks(arguments: &str, _kib_a_step: f64, source: Source, code: &str) {
    for ran in runs(arguments) {
        ran.assert_fails(&["a second leaks"]);
        assert_blames(&ran.stderr, &line_of(source, code));
    }
}

#[track_caller]
pub fn assert_notes_the_cache(arguments: &str) {
    for ran in runs(arguments) {
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        program::assert_says(&ran.stderr, &["one generation's KV cache"]);
    }
}

#[track_caller]
pub fn assert_names_the_masks(arguments: &str) {
    for ran in runs(arguments) {
        program::assert_says(&ran.stderr, &[&line_of(QUANTIZED, "model.forward(")]);
    }
}
