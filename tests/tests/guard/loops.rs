//! `#[steady_state]` on loops.

use gpu_guard::{Check, NoticeKind, guarded, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

#[test]
#[guarded]
fn control_flow_keeps_its_meaning() {
    let ((), reports) = gpu_guard::collect(|| {
        let mut seen = Vec::new();
        #[steady_state]
        'rows: for (row, _) in [(0, ()), (1, ()), (2, ()), (3, ())] {
            for column in 0.. {
                match (row, column) {
                    (3, _) => break 'rows,
                    (_, 2) => continue 'rows,
                    _ => seen.push((row, column)),
                }
            }
        }
        assert_eq!(seen.len(), 6);

        #[steady_state]
        while let Some((row, _)) = seen.pop()
            && row > 0
        {}
        assert_eq!(seen.len(), 1);

        let mut count = 0;
        let doubled = #[steady_state]
        loop {
            count += 1;
            if count == 5 {
                break count * 2;
            }
        };
        assert_eq!(doubled, 10);

        #[cfg(any())]
        #[steady_state]
        loop {}
    });
    reports.iter().for_each(assert_silent);
    assert_eq!(
        reports
            .iter()
            .map(|report| report.steps)
            .collect::<Vec<_>>(),
        [4, 4, 5]
    );
}

#[test]
fn every_way_out_of_an_iteration_is_judged() {
    #[guarded]
    fn train(exit: &str) -> Option<()> {
        'outer: {
            #[steady_state]
            for step in 1..=9 {
                if step == 4 {
                    block!(MIB); // blame: exit
                    match exit {
                        "?" => None?,
                        "return" => return Some(()),
                        "break" => break,
                        "outer" => break 'outer,
                        _ => continue,
                    }
                }
            }
        }
        Some(())
    }
    for exit in ["?", "return", "break", "outer", "continue"] {
        let (report, panic) = outcome_of(|| train(exit));
        assert!(panic.is_some(), "{exit}");
        assert_verdict(&report.violations[0], Check::Allocation, 4, MIB);
        assert_blames(&report.violations[0], "exit");
    }
}

#[test]
#[guarded]
fn the_iterators_next_is_part_of_the_step() {
    let (report, _) = outcome_of(|| {
        let loader = (0..5).map(|_| block!(2 * MIB)); // blame: loader
        #[steady_state]
        for _batch in loader {}
    });
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_blames(&report.violations[0], "loader");
}

#[test]
#[guarded]
fn the_item_is_dropped_before_the_verdict_and_the_final_none_is_no_step() {
    let report = report_of(|| {
        let mut next_epoch = Vec::new();
        let reshuffle = std::iter::from_fn(|| {
            next_epoch = block!(64 * MIB);
            None
        });
        #[steady_state(rule = "no_growth", spike = "off")]
        for _batch in (1..=5).map(|n| block!(n * MIB)).chain(reshuffle) {}
    });
    assert_silent(&report);
    assert_eq!(report.steps, 5);
}

#[test]
#[guarded]
fn guards_nest_and_each_judges_its_own_steps() {
    let ((), reports) = gpu_guard::collect(|| {
        #[steady_state(name = "epochs", on_violation = "collect")]
        for _ in 0..2 {
            let mut buffer = Vec::new();
            #[steady_state(name = "batches")]
            for _ in 0..3 {
                buffer.resize(MIB, 0u8); // blame: inner warm-up
            }
        }
    });
    let [first, second, epochs] = &reports[..] else {
        panic!("{reports:#?}")
    };
    [first, second].into_iter().for_each(assert_silent);
    assert_verdict(&epochs.violations[0], Check::Allocation, 2, MIB);
    assert_blames(&epochs.violations[0], "inner warm-up");
}

#[test]
#[guarded]
fn a_loop_that_is_too_short_says_so() {
    let report = report_of(|| {
        #[steady_state(rule = "no_growth")]
        for _ in 0..2 {}
    });
    assert_eq!(report.notices[0].kind, NoticeKind::NoSteadyStep);
    assert_says(&report, &["it ran 2 steps", "at least 3 steps"]);
}

#[test]
#[cfg_attr(test, guarded)]
fn the_attribute_may_be_conditional() {
    let report = report_of(|| {
        #[cfg_attr(not(test), steady_state)]
        for _ in 0..2 {
            block!(MIB);
        }
        let mut count = 0;
        let counted = #[cfg_attr(test, allow(unused_labels), steady_state(warmup = 2))]
        'unused: loop {
            count += 1;
            if count == 5 {
                break count;
            }
        };
        assert_eq!(counted, 5);
    });
    assert_eq!((report.steps, report.judged_steps), (5, 3));
}
