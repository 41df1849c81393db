//! Whether a site keeps gaining for as long as the run goes on.
//!
//! Each of three tests looks for one kind of growth, and the gravest verdict stands:
//!
//! - `pile` asks when the blocks that are never freed were born.
//! - `doubling` knows a growing `Vec`, which gains too seldom for the others.
//! - `level` asks only whether the bytes held keep rising, so it serves for totals too.

mod doubling;
mod evidence;
mod history;
mod level;
mod pile;
mod survivors;
mod total;
mod trend;

pub(crate) use evidence::{Doubt, Evidence, Shape, Verdict};
use history::{History, Total};
pub(super) use survivors::{Kept, Seen, Survivors};
pub(super) use total::Level;
pub(super) use trend::SET_UP_STEPS;

/// A run of fewer steps is too short to judge, and is always healthy.
pub const LEAST_STEPS: u64 = 16;

/// Judges a site after `steps` steps. A gain of less than `least_gain` bytes is healthy.
fn judge(history: &History, steps: u64, least_gain: u64) -> Verdict {
    if steps < LEAST_STEPS {
        return Verdict::Healthy;
    }
    let periods = history.periods(steps);
    let mut verdict = pile::judge(history, &periods, steps, least_gain);
    // Where nothing was freed, the pile is the whole story.
    if history.freed_blocks() > 0 {
        verdict = verdict.or_graver(doubling::judge(history, &periods, steps, least_gain));
        // A site's level cannot fall below nothing, so its height bounds its usual swing.
        let swing = periods.iter().map(|period| period.mean_bytes as u64).max();
        if let Some(rise) = level::Rise::find(&periods, steps, least_gain, swing.unwrap_or(0)) {
            let (shape, blocks) = rise.shape_of_blocks(history);
            verdict = verdict.or_graver(rise.verdict(shape, blocks));
        }
    }
    verdict
}

/// Judges a counter or a gauge as one site.
fn judge_total(total: &Total, steps: u64, least_gain: u64) -> Verdict {
    if steps < LEAST_STEPS {
        return Verdict::Healthy;
    }
    level::Rise::find(
        &total.periods(steps),
        steps,
        least_gain,
        total.deepest_fall(),
    )
    .map_or(Verdict::Healthy, |rise| rise.verdict(Shape::TotalRises, 0))
}

#[cfg(test)]
mod tests;
