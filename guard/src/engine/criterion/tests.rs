use std::collections::BTreeMap;

use proptest::prelude::*;

use super::evidence::Verdict::Healthy;
use super::evidence::{Doubt, Evidence, Shape, Verdict};
use super::history::{Falls, History, Total};
use super::{extension, judge, judge_total};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const LEAST_GAIN: u64 = 64 * KIB;

/// The buckets of the whole run and of both recent stretches, and a little more.
const MOST_MEMORY: usize = 3 * 2048 + 400;

/// The step that made it, the step that frees it, and its size.
type Block = (u64, u64, u64);
const NEVER: u64 = u64::MAX;

fn history(steps: u64, blocks: impl IntoIterator<Item = Block>) -> History {
    let mut history = History::default();
    for (born, freed, size) in blocks {
        history.kept(born, size, 1);
        if freed <= steps {
            history.freed(born, freed, size);
        }
    }
    history
}

fn verdict(steps: u64, blocks: impl IntoIterator<Item = Block>) -> Verdict {
    let blocks = Vec::from_iter(blocks);
    let mut changes = BTreeMap::<u64, i64>::new();
    for &(born, freed, size) in &blocks {
        *changes.entry(born).or_default() += size as i64;
        *changes.entry(freed).or_default() -= size as i64;
    }
    let (mut falls, mut level) = (Falls::default(), 0);
    for (&step, change) in changes.range(..=steps) {
        level += change;
        falls.note(step, level as u64);
    }
    judge(&history(steps, blocks), falls.deepest, steps, LEAST_GAIN)
}

fn verdict_of_total(steps: u64, level: impl Fn(u64) -> u64) -> Verdict {
    let mut total = Total::default();
    (1..=steps).for_each(|step| total.read(step, (70 << 30) + level(step)));
    judge_total(&total, steps, LEAST_GAIN)
}

fn kept(steps: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Block> {
    steps.into_iter().map(|step| (step, NEVER, MIB))
}

/// The blocks of a `Vec` that is extended by `bytes` in each of these steps.
fn extended(steps: impl IntoIterator<Item = u64>, bytes: u64) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    for (count, step) in (1..).zip(steps) {
        let capacity = (count * bytes).next_power_of_two();
        if capacity >= 4 * KIB && blocks.last().is_none_or(|last| last.2 < capacity) {
            if let Some(last) = blocks.last_mut() {
                last.1 = step;
            }
            blocks.push((step, NEVER, capacity));
        }
    }
    blocks
}

/// Asserts a leak of this shape, whose rate is right to within a fifth.
#[track_caller]
fn assert_leak(verdict: Verdict, shape: Shape, bytes_per_step: u64) -> Evidence {
    let Verdict::Leak(evidence) = verdict else {
        panic!("{verdict:?}");
    };
    let error = evidence.bytes_per_step / bytes_per_step as f64 - 1.0;
    assert!(
        evidence.shape == shape && error.abs() <= 0.2,
        "{evidence:?}"
    );
    evidence
}

#[track_caller]
fn assert_in_doubt(verdict: Verdict, doubt: Doubt) {
    let is_so = matches!(verdict, Verdict::InDoubt(found, _) if found == doubt);
    assert!(is_so, "{verdict:?}");
}

#[test]
fn a_block_of_each_step_piles_up_in_a_run_of_any_length() {
    for steps in 16..300 {
        let evidence = assert_leak(verdict(steps, kept(1..=steps)), Shape::BlocksPileUp, MIB);
        assert_eq!(
            (evidence.since_step, evidence.bytes),
            (1, evidence.blocks * MIB)
        );
    }
}

#[test]
fn a_short_run_or_a_small_gain_is_healthy() {
    assert_eq!(verdict(15, kept(1..=15)), Healthy);
    assert_eq!(
        verdict(100, (1..=100).map(|step| (step, NEVER, 512))),
        Healthy
    );
}

#[test]
fn one_block_of_each_epoch_is_a_leak_wherever_in_the_epoch_it_is_kept() {
    for epochs in 5..=10 {
        for length in [4, 7, 10, 33, 100, 1000] {
            for first in [1, length / 2, length, length + 1] {
                let steps = epochs * length;
                let verdict = verdict(steps, kept((first..=steps).step_by(length as usize)));
                let is_leak = matches!(verdict, Verdict::Leak(_));
                assert!(
                    is_leak,
                    "{epochs} epochs of {length}, from {first}: {verdict:?}"
                );
            }
        }
    }
}

#[test]
fn what_each_epoch_resets_is_healthy_wherever_the_run_ends() {
    for steps in 51..500 {
        let blocks = (1..=steps).map(|step: u64| (step, step.next_multiple_of(50) + 1, MIB));
        assert_eq!(verdict(steps, blocks), Healthy, "{steps} steps");
    }
}

#[test]
fn a_late_leak_is_dated_and_set_up_does_not_hide_it() {
    let blocks = kept([1; 500]).chain(kept(5000..=8192));
    let evidence = assert_leak(verdict(8192, blocks), Shape::BlocksPileUp, MIB);
    assert!(
        evidence.since_step.abs_diff(5000) <= 8192 / 32,
        "{evidence:?}"
    );
}

#[test]
fn a_leak_after_a_million_healthy_steps_shows_until_the_whole_run_can_tell() {
    const START: u64 = 1_000_000;
    let mut history = history(START, kept(1..=2000));
    let mut leaked_until = START;
    for age in [1100, 4096, 9000, 20_000, 70_000, 200_000, 330_000, 400_000] {
        let steps = START + age;
        (leaked_until + 1..=steps).for_each(|step| history.kept(step, KIB, 1));
        leaked_until = steps;
        let verdict = judge(&history, 0, steps, LEAST_GAIN);
        let evidence = assert_leak(verdict, Shape::BlocksPileUp, KIB);
        assert!(evidence.since_step >= START - steps / 32, "{evidence:?}");
    }
}

#[test]
fn late_leaks_of_every_shape_show_in_the_recent_steps() {
    let (start, steps) = (500_000, 503_000);
    let late = |(born, freed, size): Block| (start + born, freed.saturating_add(start), size);
    let swelling = (1..=3000).map(|step| (step, step + 1, step * KIB));
    assert_leak(verdict(steps, swelling.map(late)), Shape::BlockSwells, KIB);
    let queue = (1..=3000).map(|step| (step, 2 * step, MIB));
    assert_leak(
        verdict(steps, queue.map(late)),
        Shape::QueueLengthens,
        MIB / 2,
    );
    assert_leak(
        verdict(steps, extended(start..=steps, KIB)),
        Shape::VecDoubles,
        KIB,
    );
    let total = verdict_of_total(steps, |step| step.saturating_sub(start) * KIB);
    assert_leak(total, Shape::TotalRises, KIB);
    let seldom = kept((start..=530_000).step_by(2000));
    assert_leak(verdict(530_000, seldom), Shape::BlocksPileUp, MIB / 2000);
}

#[test]
fn recent_steps_make_no_leak_of_what_has_stopped_slows_or_repeats() {
    assert_eq!(verdict(503_000, kept(500_000..502_500)), Healthy);
    let slowing = (1..3162).map(|key| 1 + key * key / 100);
    assert_in_doubt(verdict(100_000, kept(slowing)), Doubt::Slowing);
    for steps in (100_000..110_000).step_by(2500) {
        let total = verdict_of_total(steps, |step| step % 10_000 * MIB);
        assert_eq!(total, Healthy, "{steps}");
    }
}

#[test]
fn growth_that_is_recent_or_rare_is_in_doubt() {
    assert_in_doubt(verdict(1000, kept(900..=1000)), Doubt::Sparse);
    assert_in_doubt(verdict(1000, kept([200, 610, 900])), Doubt::Sparse);
}

#[test]
fn growth_that_slows_and_never_stops_is_in_doubt() {
    let steps = (1..200).map(|key| 1 + key * key / 20);
    assert_in_doubt(verdict(2000, kept(steps)), Doubt::Slowing);
}

#[test]
fn a_buffer_is_healthy_once_it_is_full() {
    for capacity in [100, 333, 600, 900] {
        let overwritten = (1..=1000).map(|step| (step, step + capacity, MIB));
        assert_eq!(verdict(1000, overwritten), Healthy, "{capacity}");
        assert_eq!(verdict(1000, kept(1..=capacity)), Healthy, "{capacity}");
    }
}

#[test]
fn a_queue_that_drains_at_half_the_rate_lengthens() {
    let blocks = (1..=400).map(|step| (step, 2 * step, MIB));
    let evidence = assert_leak(verdict(400, blocks), Shape::QueueLengthens, MIB / 2);
    assert!(evidence.blocks.abs_diff(200) < 20, "{evidence:?}");
}

#[test]
fn a_block_that_is_replaced_by_a_larger_one_swells() {
    let blocks = (1..=100).map(|step| (step, step + 1, step * 8 * KIB));
    assert_leak(verdict(100, blocks), Shape::BlockSwells, 8 * KIB);
}

#[test]
fn a_vec_doubles_however_long_ago_it_last_did() {
    for steps in 100..600 {
        assert_leak(
            verdict(steps, extended(1..=steps, KIB)),
            Shape::VecDoubles,
            KIB,
        );
    }
}

#[test]
fn a_vec_that_has_found_its_size_is_healthy() {
    assert_eq!(verdict(1000, extended(1..=333, KIB)), Healthy);
    // It last doubled just before it was full, and at its even pace would have done so again by now.
    assert_eq!(verdict(1060, extended(1..=520, KIB)), Healthy);
}

#[test]
fn two_blocks_of_each_of_four_epochs_are_a_leak() {
    for second in 10..=50 {
        let steps = (0..4).flat_map(|epoch| [1, 1 + second].map(|batch| 60 * epoch + batch));
        let verdict = verdict(240, kept(steps));
        assert!(matches!(verdict, Verdict::Leak(_)), "{second}: {verdict:?}");
    }
}

#[test]
fn a_faster_start_does_not_make_steady_misses_seem_to_slow() {
    let verdict = verdict(1000, kept((1..100).chain((100..=1000).step_by(5))));
    assert!(matches!(verdict, Verdict::Leak(_)), "{verdict:?}");
}

#[test]
fn a_block_that_is_extended_at_uneven_times_swells() {
    let births = [40, 60, 260, 300, 320, 520, 700, 730, 790, 960, NEVER];
    let blocks = (1..).zip(births.windows(2));
    let blocks = blocks.map(|(count, life)| (life[0], life[1], count * MIB));
    assert_leak(verdict(1000, blocks), Shape::BlockSwells, MIB / 100);
}

#[test]
fn sessions_are_in_doubt_until_each_has_had_several_turns() {
    let turns = |steps| {
        let turn = |step: u64| (step, step + 64, step.div_ceil(64) * MIB);
        verdict(steps, (1..=steps).map(turn))
    };
    assert_in_doubt(turns(300), Doubt::Young);
    assert_leak(turns(1000), Shape::BlockSwells, MIB);
}

#[test]
fn a_cache_is_extended_evenly_unless_a_later_prompt_joins_it() {
    let is_even = |tokens: fn(u64) -> u64| {
        let blocks = (1..=200).map(|step| (step, step + 1, tokens(step) * KIB));
        extension::is_even(&history(200, blocks), 200)
    };
    assert!(is_even(|step| 30 + step));
    assert!(is_even(|step| 30 + step % 120), "it was cleared");
    assert!(!is_even(|step| 30 * step.div_ceil(50) + step));
    assert!(!is_even(|step| 10 * step + step % 3));
}

#[test]
fn later_prompts_show_although_each_brings_a_mask_and_scratch_space_is_none() {
    let is_even = |tokens: fn(u64) -> u64, others: &[Block]| {
        let cache = (1..=100).map(|step| (step, step + 1, tokens(step) * KIB));
        extension::is_even(&history(100, cache.chain(others.iter().copied())), 100)
    };
    let masks = [21, 41, 61, 81].map(|step| (step, NEVER, KIB));
    assert!(!is_even(|step| 15 * step.div_ceil(20) + step, &masks));
    assert!(is_even(
        |step| 15 + step,
        &[(7, NEVER, MIB), (40, NEVER, MIB)]
    ));
}

#[test]
fn a_short_run_shows_its_deepest_fall_exactly() {
    let blocks = [(1, NEVER, MIB), (11, 12, 5 * KIB), (40, 47, 3 * KIB)];
    for steps in [60, 101, 128] {
        assert_eq!(history(steps, blocks).exact_fall(steps), Some(5 * KIB));
    }
    assert_eq!(history(129, blocks).exact_fall(129), None);
}

#[test]
fn a_total_rises_beneath_a_saw_tooth() {
    let level = |step| step * 100 * KIB + step % 16 * MIB;
    assert_leak(verdict_of_total(1024, level), Shape::TotalRises, 100 * KIB);
}

#[test]
fn a_total_is_healthy_if_it_repeats_jumps_or_saturates() {
    for length in 2..500 {
        let saw_tooth = |step| step % length * MIB;
        let jump = |step| u64::from(step > 2 * length) << 30;
        let saturation = |step| (1e9 * (1.0 - (-3.0 * step as f64 / length as f64).exp())) as u64;
        let levels: [&dyn Fn(u64) -> u64; 3] = [&saw_tooth, &jump, &saturation];
        for level in levels {
            assert_eq!(verdict_of_total(1000, level), Healthy, "{length}");
        }
    }
}

#[test]
fn a_cycle_that_nearly_fits_the_buckets_is_healthy() {
    for length in (60..70).chain(120..136).chain(250..262) {
        let blocks = (1..=8192).map(|step: u64| (step, step.next_multiple_of(length) + 1, MIB));
        assert_eq!(verdict(8192, blocks), Healthy, "{length}");
        let total = verdict_of_total(8192, |step| (length - step % length) * MIB);
        assert_eq!(total, Healthy, "{length}");
    }
}

#[test]
fn ten_million_steps_take_little_memory_and_are_judged_rightly() {
    let steps = 10_000_000;
    let blocks = (1..=steps).step_by(50).map(|it| (it, it + 100, 1 << 30));
    let mut history = history(steps, blocks);
    assert_eq!(judge(&history, 0, steps, LEAST_GAIN), Healthy);
    (1..=steps)
        .step_by(1000)
        .for_each(|step| history.kept(step, 4000, 1));
    assert_leak(
        judge(&history, 0, steps, LEAST_GAIN),
        Shape::BlocksPileUp,
        4,
    );
    assert!(history.memory() <= MOST_MEMORY, "{}", history.memory());
}

/// Any number, with the small and the extreme ones likelier.
fn any_number() -> impl Strategy<Value = u64> {
    prop_oneof![0..200u64, any::<u64>(), u64::MAX - 2..=u64::MAX]
}

proptest! {
    #[test]
    fn what_doubles_in_the_second_half_and_still_gains_is_never_healthy(
        early in prop::collection::vec((3..500u64, 1..500u64, KIB..MIB), 0..40),
        late in (520..700u64, 720..900u64, 950..1000u64),
        replaces: bool,
    ) {
        let size = MIB + early.iter().map(|block| block.2).sum::<u64>();
        let early = early.iter().map(|&(born, life, size)| (born, (born + life).min(500), size));
        let late = [(late.0, late.1), (late.1, late.2), (late.2, NEVER)];
        let late = (1..).zip(late).map(|(count, (born, next))| match replaces {
            true => (born, next, count * size),
            false => (born, NEVER, size),
        });
        prop_assert_ne!(verdict(1000, early.chain(late)), Healthy);
    }

    #[test]
    fn merged_stacks_equal_one_however_the_blocks_are_split(
        steps in prop_oneof![16..5000u64, 5000..200_000u64],
        blocks in prop::collection::vec((0..200_000u64, 1..400u64, 1..8 * MIB, 0..4usize), 0..200),
    ) {
        let of_stacks = |wanted: &dyn Fn(usize) -> bool| {
            let blocks = blocks.iter().filter(|block| wanted(block.3));
            history(steps, blocks.map(|&(born, life, size, _)| {
                let born = 1 + born % steps;
                (born, if life > 200 { NEVER } else { born + life }, size)
            }))
        };
        let mut merged = History::default();
        for stack in 0..4 {
            merged.merge(&of_stacks(&|each| each == stack));
        }
        let whole = of_stacks(&|_| true);
        prop_assert_eq!(judge(&merged, 0, steps, LEAST_GAIN), judge(&whole, 0, steps, LEAST_GAIN));
        prop_assert_eq!(merged, whole);
    }

    #[test]
    fn absurd_events_give_finite_rates_in_bounded_memory(
        events in prop::collection::vec((any_number(), any_number(), any_number(), 0..3), 0..100),
        steps in any_number(),
        least_gain in any_number(),
    ) {
        let (mut history, mut total) = (History::default(), Total::default());
        for (a, b, c, kind) in events {
            match kind {
                0 => history.kept(a, b, c),
                1 => history.freed(a, b, c),
                _ => total.read(a, b),
            }
        }
        history.merge(&history.clone());
        prop_assert!(history.memory() <= MOST_MEMORY);
        for verdict in [judge(&history, 0, steps, least_gain), judge_total(&total, steps, least_gain)] {
            if let Verdict::Leak(evidence) | Verdict::InDoubt(_, evidence) = verdict {
                prop_assert!(evidence.bytes_per_step.is_finite(), "{:?}", evidence);
            }
        }
    }
}
