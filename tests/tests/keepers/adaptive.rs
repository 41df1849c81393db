//! `watch = "adaptive"` beside `Heap`, on the stand-in for the driver.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain driver call on live locals"
)]

#[expect(dead_code, reason = "these tests need only a few calls")]
#[path = "../driver/either/calls.rs"]
mod calls;
#[expect(
    dead_code,
    reason = "these tests call no function of the stand-in's own"
)]
#[path = "../driver/stand_in.rs"]
mod stand_in;

use gpu_guard::{KeeperKind, Layer, Rule, Watch};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

use crate::{ON, assert_keeps, collecting, only};
use calls::{pooled, use_device};

#[test]
fn the_keeper_of_what_a_window_names_is_found() {
    stand_in::passes(&[ON], || {
        use_device(0);
        let guard = collecting(Rule::NoGrowth).watch(Watch::Adaptive).build();
        let mut kept = Vec::new();
        for _ in 0..60 {
            guard.step(|| kept.push(pooled(64 * KIB))); // keeps: window
        }
        assert_keeps(only(&guard.finish()), KeeperKind::Collection, "window");
    });
}

#[test]
fn a_suppression_on_the_heap_does_not_excuse_the_drivers_totals() {
    stand_in::passes(&[("GPU_GUARD_CUPTI", "/nowhere/libcupti.so")], || {
        let file = tempfile::NamedTempFile::new().unwrap();
        let entry = "[[allow]]\nframe = 'keepers/adaptive.rs'\nreason = 'a cache'\n";
        std::fs::write(&file, entry).unwrap();
        use_device(0);
        let builder = collecting(Rule::NoLeak).watch(Watch::Adaptive).patience(32);
        let (guard, mut cache) = (builder.suppressions(file.path()).build(), Vec::new());
        for _ in 0..100 {
            guard.step(|| {
                cache.push(block!(64 * KIB));
                pooled(MIB);
            });
        }
        assert_eq!(only(&guard.finish()).place.layer, Layer::Counters);
    });
}
