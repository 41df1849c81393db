//! A site that ends the run holding much more than in its first half, and is still gaining.
//!
//! However unevenly it came to that, it is worth a notice. It is a leak if each quarter of the run
//! stands well above the one before.

use super::bucket::Period;
use super::evidence::{Doubt, Evidence, Shape, Verdict};
use super::history::History;
use super::level::{self, NEGLIGIBLE, PARTS};
use super::pile::LATE_GAINS_FOR_DOUBT;
use super::trend::{self, SET_UP_STEPS};

/// Its last part must hold this many times as much as any of the first half. Steady growth gives over 2.
const MUCH_MORE: f64 = 1.5;

/// A site of this many blocks, whose number has not grown as much, may have had luck with their sizes.
const MANY_BLOCKS: u64 = 8;
const MUCH_MORE_THAN_LUCK: f64 = 2.0;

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
    let (first_half, second_half) = periods.split_at(periods.len() / 2);
    let more_blocks = last.live_blocks as f64 / second_half[0].live_blocks as f64;
    let much_more = match last.live_blocks >= MANY_BLOCKS && more_blocks < MUCH_MORE {
        true => MUCH_MORE_THAN_LUCK,
        false => MUCH_MORE,
    };
    if late < much_more * early.max(height_of_cycles(periods, &parts))
        || late - early < least_gain as f64
        || first_half.iter().any(|period| period.mean_bytes >= late)
    {
        return Verdict::Healthy;
    }
    let (shape, blocks) = level::shape_of_blocks(periods, history);
    let bytes = parts[PARTS - 1] - parts[0];
    let late_heights = match is_like_a_cache(history, judged) {
        true => LATE_GAINS_FOR_DOUBT,
        false => LATE_HEIGHTS,
    };
    if !is_gaining(periods, bytes, shape, late_heights) {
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

/// Whether it began in the set-up, frees nothing and gains ever more seldom. A few rare keys come late to any cache.
fn is_like_a_cache(history: &History, periods: &[Period]) -> bool {
    let gains = periods.iter().map(|it| it.surviving_blocks.min(1) as f64);
    history.freed_blocks() == 0
        && history.first_birth() <= SET_UP_STEPS
        && trend::may_be_thinning(&Vec::from_iter(gains))
}

/// The most that it held before it was last all but emptied, as between requests. The latest may be a long one.
fn height_of_cycles(periods: &[Period], parts: &[f64; PARTS]) -> f64 {
    let usual = parts[..PARTS / 2].iter().sum::<f64>() / (PARTS / 2) as f64;
    let levels = periods.iter().map(|period| period.mean_bytes);
    let emptied = levels.clone().rposition(|level| level < usual / 2.0);
    levels.take(emptied.unwrap_or(0)).fold(0.0, f64::max)
}

/// Whether a level that rose by `bytes` in all still reaches new heights.
fn is_gaining(periods: &[Period], bytes: f64, shape: Shape, late_heights: usize) -> bool {
    let margin = NEGLIGIBLE * bytes / periods.len() as f64;
    let heights = level::records(periods.iter().map(|it| it.live_bytes as f64), margin);
    let pause = heights.last().map_or(0, |last| periods.len() - 1 - last);
    let late = heights.iter().filter(|&&index| index >= periods.len() / 2);
    let is_often = late.count() >= late_heights && pause <= periods.len() / 4;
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
