//! Whether a site keeps gaining for as long as the run goes on.
//!
//! Each test looks for one kind of growth, and the gravest verdict stands:
//!
//! - `pile` asks when the blocks that are never freed were born.
//! - `doubling` knows a growing `Vec`, which gains too seldom for the others.
//! - `level` asks only whether the bytes held keep rising, so it serves for totals too.
//! - `floor` treats what an uneven level never gives back as a pile.
//! - `climb` lets no site pass in silence that ends far above its first half, and is still gaining.
//!
//! `turnover` tempers the last three by what the blocks did meanwhile.
//! The tests judge the whole run. If that shows no leak, they judge its latest steps, for growth that is new.
//! Where the guard has found the steps itself, `swelling` judges a site that these tests call healthy.

mod bucket;
mod climb;
mod doubling;
mod evidence;
mod extension;
mod floor;
mod history;
mod level;
mod pile;
mod recent;
mod survivors;
mod swelling;
mod total;
mod trend;
mod turnover;

use bucket::Period;
pub(crate) use evidence::{Doubt, Evidence, Shape, Verdict};
use history::{History, Periods, Total};
pub(super) use level::NEGLIGIBLE;
pub(crate) use recent::RECENT_STEPS;
pub(crate) use survivors::Survivors;
pub(super) use survivors::{Kept, Seen};
pub(super) use total::Level;
pub(super) use trend::SET_UP_STEPS;

/// A run of fewer steps is too short to judge, and is always healthy.
pub const LEAST_STEPS: u64 = 16;

/// Judges a site after `steps` steps. A gain of less than `least_gain` bytes is healthy. `fall` is the
/// furthest that its level has been below its highest.
fn judge(history: &History, fall: u64, steps: u64, least_gain: u64) -> Verdict {
    if steps < LEAST_STEPS {
        return Verdict::Healthy;
    }
    let periods = history.periods(steps);
    whole_or_recent(&periods, fall, least_gain, |periods, least_rise| {
        let temper = |verdict| turnover::temper(verdict, history, periods);
        let mut verdict = pile::judge(history, periods, steps, least_gain);
        // Where nothing was freed, the level and its floor are only the pile again.
        if history.freed_blocks() > 0 {
            verdict = verdict.or_graver(doubling::judge(history, periods, steps, least_rise));
            // A site's level cannot fall below nothing, so its height bounds its usual swing too.
            let height = periods.iter().map(|period| period.mean_bytes as u64).max();
            let swing = fall.min(height.unwrap_or(0));
            if let Some(rise) = level::Rise::find(periods, steps, least_rise, swing) {
                let (shape, blocks) = rise.shape_of_blocks(history);
                verdict = verdict.or_graver(temper(rise.verdict(shape, blocks)));
            }
            let floor = |judge: fn(&History, &[Period], u64, u64) -> Verdict| {
                temper(judge(history, periods, fall, least_rise))
            };
            verdict = verdict.or_graver(floor(floor::of_blocks));
            verdict = verdict.or_rougher(|| floor(floor::of_bytes));
        }
        verdict.or_rougher(|| match climb::judge(history, periods, least_rise) {
            leak @ Verdict::Leak(gain) => {
                temper(leak).or_graver(Verdict::InDoubt(Doubt::Sparse, gain))
            }
            verdict => verdict,
        })
    })
}

/// Judges a counter or a gauge as one site.
fn judge_total(total: &Total, steps: u64, least_gain: u64) -> Verdict {
    if steps < LEAST_STEPS {
        return Verdict::Healthy;
    }
    let (periods, fall) = (total.periods(steps), total.deepest_fall());
    whole_or_recent(&periods, fall, least_gain, |periods, least_rise| {
        level::Rise::find(periods, steps, least_rise, fall)
            .map_or(Verdict::Healthy, |rise| rise.verdict(Shape::TotalRises, 0))
    })
}

/// The verdict on the whole run, unless only its latest steps show a leak. `judge` is given some
/// periods, and the least that a level must rise in them.
fn whole_or_recent(
    Periods { whole, recent }: &Periods,
    fall: u64,
    least_gain: u64,
    judge: impl Fn(&[Period], u64) -> Verdict,
) -> Verdict {
    let of_whole = judge(whole, least_gain);
    if matches!(of_whole, Verdict::Leak(_)) {
        return of_whole;
    }
    // The latest steps may show only the rising part of a long cycle.
    let least_rise = least_gain.max((level::FALLS_FOR_LEAK * fall as f64) as u64);
    let is_new_leak = |verdict: &Verdict| match verdict {
        Verdict::Leak(gain) => trend::is_new(gain.since_step, gain.bytes_per_step, whole),
        _ => false,
    };
    let mut of_recent = recent.iter().map(|periods| judge(periods, least_rise));
    of_recent.find(is_new_leak).unwrap_or(of_whole)
}

#[cfg(test)]
mod tests;
