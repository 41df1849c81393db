//! All that guards on the driver print, pinned whole. The snapshots hold the line numbers of this
//! file and of `either/calls.rs`.

use gpu_guard::{Rule, Watch};
use gpu_guard_tests::snapshot::{assert_live_matches, on_own_thread};
use gpu_guard_tests::verdict::{KIB, MIB};

use crate::either::calls::*;
use crate::stand_in::passes;

#[track_caller]
fn prints(name: &str, body: fn()) {
    let ran = passes(&[], || on_own_thread(body));
    assert_live_matches(&format!("driver-{name}.txt"), &ran.stderr);
}

#[test]
fn an_allocation() {
    prints("allocation", || {
        use_device(0);
        let strict = no_growth().name("train").rule(Rule::Strict);
        eprintln!("{}", train(strict, |_| free(plain(SIZE))));
    });
}

#[test]
fn growth_and_a_spike() {
    prints("growth", || {
        use_device(0);
        let report = train(no_growth().name("train"), |step| {
            let scratch = pooled(if step == 4 { 16 * MIB } else { SIZE });
            plain(256 * KIB);
            free_async(scratch);
        });
        eprintln!("{report}");
    });
}

#[test]
fn a_leak_within_and_between_steps() {
    prints("leak", || {
        use_device(0);
        let guard = no_growth().name("train").rule(Rule::NoLeak).build();
        for _ in 0..40 {
            guard.step(|| {
                let scratch = pooled(SIZE);
                pooled(128 * KIB);
                free_async(scratch);
            });
            plain(32 * KIB);
        }
        eprintln!("{}", guard.finish());
    });
}

#[test]
fn the_counters() {
    prints("counters", || {
        use_device(0);
        let counters = no_growth().name("train").watch(Watch::Counters);
        eprintln!("{}", train(counters, |_| _ = pooled(SIZE)));
    });
}
