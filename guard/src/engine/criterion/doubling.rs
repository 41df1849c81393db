//! A `Vec` that is filled at a steady rate: each block is twice the last, and lasts twice as long.

use super::bucket::Period;
use super::evidence::{Evidence, Shape, Verdict};
use super::history::{Birth, History};
use super::trend;

/// Collections grow by half or double. Smaller factors come often enough for the level's test.
const FACTORS: std::ops::RangeInclusive<f64> = 1.4..=2.2;

/// A collection keeps to one factor, give or take its header and rounding.
const FACTOR_SPREAD: f64 = 1.1;

/// How far the rates at which the last two full blocks were filled may differ.
const RATE_SPREAD: f64 = 1.6;

/// The same with the block before those. A `Vec` that is extended in equal lumps fills its first
/// two blocks in the same time, which alone makes a spread of 2.
const EARLY_RATE_SPREAD: f64 = 2.5;

/// It has found its size once a block has lasted this many times as long as its rate predicts. One whose
/// rate has varied less than that is given less: the square of its own spread.
const OVERDUE: f64 = 1.25;

/// Four blocks give three intervals, which is the fewest that can show a pattern.
type Chain = [Birth; 4];

pub fn judge(history: &History, periods: &[Period], steps: u64, least_gain: u64) -> Verdict {
    chains(history.recent_births())
        .filter_map(|chain| evidence(&chain, periods, steps))
        .filter(|evidence| evidence.bytes >= least_gain)
        .max_by_key(|evidence| evidence.bytes)
        .map_or(Verdict::Healthy, Verdict::Leak)
}

/// Every choice of four of the births, in order, since one line may extend several `Vec`s.
fn chains(births: &[Birth]) -> impl Iterator<Item = Chain> {
    (0..1u32 << births.len()).filter_map(move |choice| {
        let chosen = (0..births.len()).filter(|index| choice >> index & 1 == 1);
        let chosen: Vec<Birth> = chosen.map(|index| births[index]).collect();
        chosen.try_into().ok()
    })
}

fn evidence(births: &Chain, periods: &[Period], steps: u64) -> Option<Evidence> {
    let [first, _, previous, last] = *births;
    let factors = || {
        births
            .windows(2)
            .map(|pair| pair[1].bytes as f64 / pair[0].bytes as f64)
    };
    let multiplies =
        factors().all(|factor| FACTORS.contains(&factor)) && spread(factors()) <= FACTOR_SPREAD;

    // A block starts with the contents of the one before, and is replaced when it is full.
    let factor = last.bytes as f64 / previous.bytes as f64;
    let room = |birth: Birth| birth.bytes as f64 * (1.0 - 1.0 / factor);
    let rate = |pair: &[Birth]| room(pair[0]) / (pair[1].step - pair[0].step) as f64;
    let rate_spread = spread(births.windows(2).map(rate));
    let fills_steadily =
        spread(births[1..].windows(2).map(rate)) <= RATE_SPREAD && rate_spread <= EARLY_RATE_SPREAD;
    let bytes_per_step = rate(&[previous, last]);
    let age = steps.saturating_sub(last.step) as f64;
    let is_filling = age <= OVERDUE.min(rate_spread.powi(2)) * room(last) / bytes_per_step;

    let duration = age + previous.bytes as f64 / bytes_per_step;
    let is_long = trend::is_long(duration, periods);

    // One that is made afresh in each epoch has been this large before.
    let mut earlier = periods.iter().filter(|period| period.end < last.step);
    let live: f64 = periods
        .iter()
        .map(|period| period.surviving_bytes as f64)
        .sum();
    let halfway = live - room(last) / 2.0;
    let is_record = earlier.all(|period| period.mean_bytes < halfway);
    let survivors_of = |birth: Birth| {
        let period = periods.iter().find(|period| period.end >= birth.step);
        period.map_or(0, |period| period.surviving_bytes)
    };
    let is_replaced = survivors_of(last) >= last.bytes && survivors_of(first) < first.bytes;

    let is_leak = multiplies && fills_steadily && is_filling && is_long && is_record && is_replaced;
    is_leak.then(|| Evidence {
        shape: Shape::VecDoubles,
        bytes: last.bytes,
        blocks: 0,
        bytes_per_step,
        since_step: steps.saturating_sub(duration as u64).clamp(1, first.step),
    })
}

/// The greatest of the values over the least.
fn spread(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().fold(0.0, f64::max) / values.fold(f64::INFINITY, f64::min)
}
