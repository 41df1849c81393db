//! Blocks that another crate reports.

use gpu_guard::{Check, Memory, Rule, Size, Threads, Tracker, guarded_test};
use gpu_guard_tests::verdict::*;

#[guarded_test]
fn a_block_is_blamed_on_its_line_with_its_label_and_device() {
    let tracker = Tracker::new("my pool/with a long name");
    let (place, guard) = (tracker.device(1), collecting(Rule::Strict).build());
    for _ in 0..2 {
        guard.step(|| {
            tracker.allocated_with_label(7, Size::mib(2), place, "logits"); // blame: tracked
            tracker.freed(7);
        });
    }
    drop(tracker);
    let report = guard.finish();
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_blames(&report.violations[0], "tracked");
    assert_says(
        &report,
        &[
            "allocated on my_pool_with_a_:1",
            "labelled `logits`",
            "the tracker `my_pool_with_a_`",
        ],
    );
    let later = collecting(Rule::Strict).build();
    (0..2).for_each(|_| later.step(|| ()));
    assert!(!later.finish().to_string().contains("the tracker"));
}

#[guarded_test]
fn a_tracker_that_each_epoch_makes_anew_is_a_notice() {
    let run = |epochs| {
        let guard = collecting(Rule::NoLeak).build();
        for _ in 0..epochs {
            let tracker = Tracker::new("arena");
            let place = tracker.host();
            (0..20).for_each(|_| guard.step(|| tracker.allocated(1, Size::mib(1), place)));
        }
        guard.finish()
    };
    let report = run(3);
    let kinds: Vec<_> = report.notices.iter().map(|it| it.kind).collect();
    assert_eq!(kinds, [gpu_guard::NoticeKind::TrackerReplaced], "{report}");
    assert_silent(&run(1));
}

#[guarded_test]
fn a_double_free_an_unknown_id_and_a_reused_id_do_no_harm() {
    let (tracker, other) = (Tracker::new("arena"), Tracker::new("arena"));
    let (place, guard) = (tracker.host(), collecting(Rule::NoGrowth).build());
    for step in 0..10 {
        guard.step(|| {
            tracker.allocated(1, Size::mib(4), place);
            tracker.allocated(2, Size::mib(8), place);
            tracker.freed(2);
            tracker.freed(2);
            tracker.freed(100 + step);
            other.freed(1);
        });
    }
    let report = guard.finish();
    assert_silent(&report);
    let usage = report
        .usage
        .iter()
        .find(|usage| usage.place == place)
        .unwrap();
    assert_eq!(
        (place.to_string().as_str(), usage.live),
        ("arena:cpu", Size::mib(4))
    );
}

#[guarded_test]
fn sixteen_threads_lose_nothing_and_a_dropped_tracker_ends_its_blocks() {
    let live_after = |drops: bool| {
        let tracker = Tracker::new("arena");
        let guard = collecting(Rule::NoGrowth)
            .threads(Threads::All)
            .memory([Memory::Device])
            .build();
        let place = tracker.device(0);
        let work = |thread: u64| {
            for id in thread * 1000..(thread + 1) * 1000 {
                tracker.allocated(id, 10, place);
                (id % 10 != 0).then(|| tracker.freed(id));
            }
        };
        guard.step(|| {
            std::thread::scope(|scope| (0..16).for_each(|n| _ = scope.spawn(move || work(n))))
        });
        (0..2).for_each(|_| guard.step(|| ()));
        let _kept = (!drops).then_some(tracker);
        let usage = guard.finish().usage;
        usage
            .iter()
            .find(|usage| usage.place == place)
            .unwrap()
            .live
            .get()
    };
    assert_eq!((live_after(false), live_after(true)), (16_000, 0));
}
