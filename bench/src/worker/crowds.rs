//! The jobs that work beside many live guards, or beside many live blocks.

use std::hint::black_box;

use gpu_guard::{Guard, OnViolation, Rule, Source, Tracker};

use super::heap::{Block, HEAP};
use super::{SETTLING_STEPS, ensure_clean, ensure_judged, serve_turns, time};
use crate::protocol::Outcome;

const BLOCK: usize = 4096;

/// An operation is a guard's whole life, which it shares with the others step by step.
pub fn live_guards(count: usize) -> Outcome {
    /// `no_leak` gives no verdict on fewer than 16.
    const STEPS: usize = 20;
    let allocate = || drop(black_box(Block::new(&HEAP, BLOCK)));
    // Only a large block tells guards that there is a `Heap`.
    allocate();
    let lives = || {
        let start = |_| Guard::builder().rule(Rule::NoLeak).build();
        let guards: Vec<_> = (0..count).map(start).collect();
        for _ in 0..STEPS {
            guards.iter().for_each(|guard| guard.step(allocate));
        }
        let mut reports = guards.into_iter().map(Guard::finish);
        reports.try_for_each(|report| ensure_clean(&report, &Source::Heap))
    };
    serve_turns("", |_| time(count, lives))
}

/// An operation is a step in which a tracker is made, given a few blocks and dropped.
pub fn dropped_tracker(other_blocks: u64) -> Outcome {
    const OWN_BLOCKS: u64 = 8;
    let tracker_with = |name, blocks| {
        let tracker = Tracker::new(name);
        let place = tracker.device(0);
        (0..blocks).for_each(|id| tracker.allocated(id, BLOCK as u64, place));
        tracker
    };
    let builder = Guard::builder().rule(Rule::NoLeak);
    let guard = builder.on_violation(OnViolation::Collect).build();
    let _others = guard.step(|| tracker_with("others", other_blocks));
    let step = || {
        guard.step(|| drop(tracker_with("dropped", OWN_BLOCKS)));
        Ok(())
    };
    (0..SETTLING_STEPS).try_for_each(|_| step())?;
    serve_turns("", |_| time(1, step))?;
    ensure_judged(&guard.finish(), |source| {
        matches!(source, Source::Trackers { .. })
    })
}
