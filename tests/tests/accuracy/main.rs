//! How often each rule is right about the random runs of `gpu_guard_tests::families`.
//!
//! `cargo test --test accuracy -- --nocapture` prints the tables. For closer figures, add
//! `--release` and set `ACCURACY_SEEDS` to the number of runs of each family.

mod score;
mod table;

use gpu_guard_tests::families::trace::View;
use gpu_guard_tests::families::{held_out, known, settling};

use score::{Rule, Score};
use table::Table;

/// The one healthy family that is still growing when its run ends, so that a notice is right. A total
/// cannot tell it from a leak.
const STILL_GROWING: &str = "sessions that still lengthen";

#[test]
fn no_leak_is_right_at_100_steps() {
    assert_accurate(&compare_rules(100, 60));
}

#[test]
fn no_leak_is_right_at_1000_steps() {
    assert_accurate(&compare_rules(1000, 3));
}

/// The guard looks at such a run three times before its end.
#[test]
fn no_leak_is_right_at_5000_steps_though_healthy_growth_looks_like_a_leak_in_mid_run() {
    let measure = |families, seeds| {
        let table = Table::measure(families, Rule::NoLeak, View::Blocks, 5000, seeds_or(seeds));
        println!("{table}");
        table
    };
    let table = measure(settling(), 3);
    assert!(table.healthy().alarms() <= 1.0, "{table}");
    assert!(table.healthy().warned_in_mid_run() >= 20.0, "{table}");
    // Runs this long are slow to replay, so by default it takes every fifth family.
    let every = if seeds_or(0) == 0 { 5 } else { 1 };
    assert_accurate(&measure(known().into_iter().step_by(every).collect(), 1));
}

#[test]
fn no_leak_still_catches_most_leaks_at_30_steps() {
    let table = compare_rules(30, 10);
    assert!(table.healthy().alarms() <= 5.0, "{table}");
    assert!(table.leaking().blamed() >= 60.0, "{table}");
}

#[test]
fn no_leak_is_mostly_right_about_families_that_it_was_not_made_for() {
    // Longer runs are slower to replay, so they get fewer seeds.
    let seeds = seeds_or(25);
    let lengths = [(100, seeds), (1000, seeds / 10), (5000, seeds / 30)];
    let tables = lengths.iter().filter(|it| it.1 > 0).map(|&(steps, seeds)| {
        let table = Table::measure(held_out(), Rule::NoLeak, View::Blocks, steps, seeds);
        println!("held out: {table}");
        table
    });
    let tables = Vec::from_iter(tables);
    assert!(tables.iter().map(Table::healthy).sum::<Score>().alarms() <= 2.0);
    assert!(tables.iter().map(Table::leaking).sum::<Score>().blamed() >= 85.0);
}

/// A leak in a total must stand out from the churn beside it, which may be of far larger blocks.
#[test]
fn a_bare_total_seldom_raises_a_false_alarm() {
    for (steps, seeds, least_caught) in [(100, 12, 20.0), (1000, 2, 40.0)] {
        let table = Table::measure(known(), Rule::NoLeak, View::Totals, steps, seeds_or(seeds));
        println!("{table}");
        assert!(table.healthy_but(STILL_GROWING).alarms() <= 1.0, "{table}");
        assert!(table.leaking().alarms() >= least_caught, "{table}");
    }
}

/// Prints the tables of both rules, and returns that of `no_leak`.
fn compare_rules(steps: u64, seeds: u64) -> Table {
    // `no_growth` fails in most steps of most runs, which is slow to report and needs few seeds to show.
    let seeds = seeds_or(seeds);
    let [no_leak, no_growth] = [(Rule::NoLeak, seeds), (Rule::NoGrowth, seeds.div_ceil(30))]
        .map(|(rule, seeds)| Table::measure(known(), rule, View::Blocks, steps, seeds));
    println!("{no_leak}\n{no_growth}");
    assert!(no_leak.healthy().alarms() < no_growth.healthy().alarms());
    no_leak
}

#[track_caller]
fn assert_accurate(table: &Table) {
    assert!(table.healthy().alarms() <= 1.0, "{table}");
    assert!(
        table.healthy_but(STILL_GROWING).warnings() <= 2.0,
        "{table}"
    );
    assert!(table.leaking().blamed() >= 98.0, "{table}");
}

fn seeds_or(default: u64) -> u64 {
    std::env::var("ACCURACY_SEEDS").map_or(default, |seeds| seeds.parse().expect("a number"))
}
