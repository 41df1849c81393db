//! The `Guard` that the attributes are sugar over.

use gpu_guard::{Check, Guard, Rule, Size};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

#[track_caller]
#[test]
fn boundaries_divide_a_loop_that_a_framework_owns() {
    let mut guard = collecting(Rule::Strict).build();
    for step in 1..=5 {
        guard.boundary();
        if step == 3 {
            block!(MIB); // blame: third
        }
    }
    let _saved_after_the_loop = block!(8 * MIB);
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Allocation, 3, MIB);
    assert_blames(violation, "third");
    assert_eq!(report.steps, 4);
}

#[test]
fn rearming_takes_a_new_baseline_higher_or_lower() {
    let guard = collecting(Rule::NoGrowth).build();
    let mut buffer = Vec::new();
    let mut run = |size| (0..4).for_each(|_| guard.step(|| buffer = block!(size)));
    run(8 * MIB);
    guard.rearm();
    run(32 * MIB);
    guard.rearm();
    run(2 * MIB);
    run(4 * MIB);
    assert_verdict(&guard.finish().violations[0], Check::Growth, 13, 2 * MIB);
}

#[test]
fn large_is_the_threshold_or_more_and_zero_means_one() {
    for (threshold, size, violations) in [(8192, 8191, 0), (8192, 8192, 1), (0, 4096, 1)] {
        let guard = collecting(Rule::Strict).threshold(threshold).build();
        (0..4).for_each(|_| guard.step(|| drop(block!(size))));
        assert_eq!(
            guard.finish().violations.len(),
            violations,
            "{threshold} {size}"
        );
    }
}

#[test]
fn small_blocks_add_up_under_strict_and_each_report_moves_the_baseline() {
    let guard = collecting(Rule::Strict).build();
    let mut kept = Vec::with_capacity(100);
    (0..15).for_each(|_| guard.step(|| kept.push(block!(256 * KIB))));
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Growth, 6, MIB);
    assert_eq!((violation.count, violation.last_step), (3, 14));
    assert_eq!(report.usage[0].live, Size::kib(15 * 256));
}

#[test]
fn a_block_from_before_the_guard_offsets_only_the_step_that_frees_it() {
    let mut dataset = Some(block!(100 * MIB));
    let guard = collecting(Rule::NoGrowth).build();
    let mut kept = Vec::new();
    for step in 1..=6 {
        guard.step(|| {
            kept.extend((step >= 4).then(|| block!(2 * MIB)));
            dataset.take_if(|_| step == 4);
        });
    }
    assert_verdict(&guard.finish().violations[0], Check::Growth, 5, 2 * MIB);
}

#[test]
fn a_batch_made_between_steps_offsets_nothing() {
    let guard = collecting(Rule::NoGrowth).build();
    let mut kept = Vec::new();
    for _ in 0..4 {
        let batch = block!(2 * MIB);
        guard.step(|| {
            kept.push(block!(2 * MIB));
            drop(batch);
        });
    }
    assert_verdict(&guard.finish().violations[0], Check::Growth, 3, 2 * MIB);
}

#[test]
fn one_time_set_up_hides_no_spike() {
    let guard = collecting(Rule::NoGrowth).build();
    let mut state = None;
    for step in 1..=5 {
        guard.step(|| {
            state.get_or_insert_with(|| block!(200 * MIB));
            block!(if step == 5 { 50 * MIB } else { 10 * MIB });
        });
    }
    assert_verdict(&guard.finish().violations[0], Check::Spike, 5, 40 * MIB);
}

#[test]
fn handles_cross_threads() {
    fn check<T: Send + Sync + std::panic::UnwindSafe>() {}
    check::<(
        Guard,
        gpu_guard::Report,
        gpu_guard::Adopter,
        gpu_guard::Hook,
        gpu_guard::Builder,
    )>();
    let mut guard = collecting(Rule::Strict).build();
    guard.boundary();
    guard.boundary();
    let moved = std::thread::spawn(move || {
        guard.boundary();
        guard.step(|| drop(block!(MIB)));
        guard.boundary();
        guard.finish()
    });
    assert_verdict(
        &moved.join().unwrap().violations[0],
        Check::Allocation,
        3,
        MIB,
    );
}

#[test]
fn replacing_parameters_from_before_the_guard_hides_no_spike() {
    let mut layers: Vec<_> = (0..10).map(|_| block!(5 * MIB)).collect();
    let guard = collecting(Rule::NoGrowth).build();
    for step in 1..=30 {
        guard.step(|| {
            layers.iter_mut().for_each(|layer| *layer = block!(5 * MIB));
            (step == 30).then(|| block!(45 * MIB));
        });
    }
    assert_verdict(&guard.finish().violations[0], Check::Spike, 30, 40 * MIB);
}

#[test]
fn rearming_in_an_open_step_still_gives_a_whole_warm_up() {
    for rearms_first in [true, false] {
        let (mut guard, mut _buffer) = (collecting(Rule::Strict).build(), Vec::new());
        for step in 1..=10 {
            (step == 5 && rearms_first).then(|| guard.rearm());
            guard.boundary();
            if step == 5 {
                (!rearms_first).then(|| guard.rearm());
                _buffer = block!(4 * MIB);
            }
        }
        assert_silent(&guard.finish());
    }
}

#[test]
fn a_block_from_before_the_first_step_is_from_before_the_guard() {
    let guard = collecting(Rule::NoGrowth).build();
    let mut _target = block!(8 * MIB);
    (1..=12).for_each(|step| guard.step(|| _ = (step == 10).then(|| _target = block!(8 * MIB))));
    assert_silent(&guard.finish());
}

#[test]
fn a_boundary_on_another_thread_does_not_blind_the_guard() {
    let mut guard = collecting(Rule::Strict).build();
    (0..3).for_each(|_| guard.boundary());
    std::thread::scope(|scope| drop(scope.spawn(|| guard.boundary())));
    guard.boundary();
    block!(4 * MIB);
    guard.boundary();
    assert_verdict(&guard.finish().violations[0], Check::Allocation, 5, 4 * MIB);
}

#[test]
fn parameters_that_move_to_other_lines_do_not_take_a_leaks_blame() {
    for (first_update, made_before_the_guard) in [(2, false), (5, true)] {
        let make = || [8 * MIB, 4 * MIB].map(|size| block!(size));
        let mut parameters = made_before_the_guard.then(make);
        let (guard, mut kept) = (
            collecting(Rule::NoGrowth)
                .spike(gpu_guard::Spike::Off)
                .build(),
            Vec::with_capacity(400),
        );
        let mut _scratch = None;
        for step in 1..=300 {
            guard.step(|| {
                let [weights, biases] = parameters.get_or_insert_with(make);
                _scratch = (step == 1).then(|| block!(64 * KIB));
                if step >= first_update {
                    *weights = block!(8 * MIB);
                    *biases = block!(4 * MIB);
                }
                kept.push(block!(4 * KIB)); // blame: metric
            });
        }
        let violation = &guard.finish().violations[0];
        assert_blames(violation, "metric");
        assert_eq!(violation.sites.len(), 1, "{violation}");
    }
}

#[test]
fn a_buffer_that_grows_once_is_not_said_to_grow_every_step() {
    let (guard, mut _buffer) = (collecting(Rule::NoGrowth).build(), Vec::new());
    (1..=9)
        .for_each(|step| guard.step(|| _buffer = block!(if step < 6 { 4 * MIB } else { 8 * MIB })));
    assert_says(
        &guard.finish().violations[0],
        &["4.00 MiB more than before this step", "`Guard::rearm`"],
    );
}

#[test]
fn the_builder_takes_a_size_in_any_form() {
    let checks = |builder: gpu_guard::Builder| {
        let guard = builder.build();
        (1..=4).for_each(|step| guard.step(|| drop(block!(step / 4 * 300 * KIB))));
        Vec::from_iter(guard.finish().violations.iter().map(|it| it.check))
    };
    let (strict, no_growth) = (|| collecting(Rule::Strict), || collecting(Rule::NoGrowth));
    for (builder, expected) in [
        (strict(), None),
        (strict().threshold("256 KiB"), Some(Check::Allocation)),
        (strict().threshold(262_144), Some(Check::Allocation)),
        (strict().peak("0.25MiB"), Some(Check::Peak)),
        (strict().peak(gpu_guard::Size::kib(256)), Some(Check::Peak)),
        (no_growth().spike("256 kB"), Some(Check::Spike)),
        (no_growth().spike(1 << 18), Some(Check::Spike)),
        (no_growth().threshold(1).spike("off"), None),
    ] {
        assert_eq!(
            checks(builder.clone()),
            Vec::from_iter(expected),
            "{builder:?}"
        );
    }
}

#[test]
fn text_that_is_no_size_is_an_error_that_names_the_option() {
    let builder = gpu_guard::Guard::builder;
    for (builder, error) in [
        (
            builder().threshold("4M"),
            "`threshold`: invalid size `4M`: the unit is ambiguous",
        ),
        (
            builder().peak("-1 GiB").threshold(1),
            "`peak`: invalid size `-1 GiB`: a size cannot be negative",
        ),
        (
            builder().spike("none").peak(""),
            "`spike`: invalid size `none`: expected a number",
        ),
    ] {
        assert_says(&builder.clone().try_build().unwrap_err(), &[error]);
        assert_says(&panic_of(|| builder.build()), &[error]);
    }
}
