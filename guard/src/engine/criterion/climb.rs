//! A site that ends the run holding much more than in its first half, and is still gaining.
//!
//! However unevenly it came to that, it is worth a notice. It is a leak if each quarter of the run
//! stands well above the one before.

use super::bucket::Period;
use super::evidence::{Doubt, Evidence, Shape, Verdict};
use super::history::History;
use super::level::{self, NEGLIGIBLE, PARTS};
use super::trend;

/// Its last part must hold this many times as much as any of the first half. Steady growth gives over 2.
const MUCH_MORE: f64 = 1.5;

/// Fewer new heights than this, in the second half, are one-time events.
const LATE_HEIGHTS: usize = 3;

/// A block that is multiplied does so ever more seldom, so this many heights in the whole run will do.
const HEIGHTS_OF_A_BLOCK: usize = 5;

/// Its next pause may be this many times its longest so far.
const LONGER_PAUSE: usize = 2;

/// In a leak, each quarter holds at least this many times as much as the one before.
const QUARTER_ON_QUARTER: f64 = 1.3;

pub fn judge(history: &History, judged: &[Period], least_gain: u64) -> Verdict {
    let periods = trend::after_set_up(judged);
    if periods.len() < PARTS {
        return Verdict::Healthy;
    }
    let (first, last) = (periods[0], periods[periods.len() - 1]);
    let parts: [f64; PARTS] = level::means_of_parts(periods, |period| period.mean_bytes);
    let early = parts[..PARTS / 2].iter().copied().fold(0.0, f64::max);
    let late = parts[PARTS - 1].min(last.live_bytes as f64);
    let was_as_high = |period: &Period| period.mean_bytes >= late;
    if late < MUCH_MORE * early
        || late - early < least_gain as f64
        || periods[..periods.len() / 2].iter().any(was_as_high)
    {
        return Verdict::Healthy;
    }
    let (shape, blocks) = level::shape_of_blocks(periods, history);
    let bytes = parts[PARTS - 1] - parts[0];
    if !is_gaining(periods, bytes, shape) {
        return Verdict::Healthy;
    }
    // The middles of the first part and the last are one part less than the whole apart.
    let steps = (last.end - first.start) as f64 * (1.0 - 1.0 / PARTS as f64);
    let evidence = Evidence {
        shape,
        bytes: bytes as u64,
        blocks,
        bytes_per_step: bytes / steps,
        since_step: (judged[0].start + 1).max(history.first_birth()),
    };
    // Where nothing was freed, the pile's test knows better.
    match history.freed_blocks() > 0 && rises_in_each_quarter(periods) {
        true => Verdict::Leak(evidence),
        false => Verdict::InDoubt(Doubt::Sparse, evidence),
    }
}

/// Whether a level that rose by `bytes` in all still reaches new heights.
fn is_gaining(periods: &[Period], bytes: f64, shape: Shape) -> bool {
    let margin = NEGLIGIBLE * bytes / periods.len() as f64;
    let heights = level::records(periods.iter().map(|it| it.live_bytes as f64), margin);
    let pause = heights.last().map_or(0, |last| periods.len() - 1 - last);
    let late = heights.iter().filter(|&&index| index >= periods.len() / 2);
    let is_often = late.count() >= LATE_HEIGHTS && pause <= periods.len() / 4;
    let is_multiplied = shape == Shape::BlockSwells
        && heights.len() >= HEIGHTS_OF_A_BLOCK
        && trend::gaps(&heights).any(|gap| pause <= LONGER_PAUSE * gap);
    (is_often || is_multiplied) && !trend::has_stopped(&heights, periods.len())
}

/// Whether the mean rises, and the lowest level too, as it would not if the site were emptied at times.
fn rises_in_each_quarter(periods: &[Period]) -> bool {
    let means: [f64; 4] = level::means_of_parts(periods, |period| period.mean_bytes);
    let lows = periods.chunks(periods.len().div_ceil(4)).map(|quarter| {
        let levels = quarter.iter().map(|period| period.mean_bytes);
        levels.fold(f64::INFINITY, f64::min)
    });
    means.is_sorted_by(|&before, &after| before > 0.0 && after >= QUARTER_ON_QUARTER * before)
        && lows.is_sorted_by(|before, after| before < after)
}
