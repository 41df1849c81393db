//! A floor that keeps rising: the least that a site holds from each period to the end of the run.
//!
//! A queue that is fed at random, or a block that grows by fits, rises too unevenly for the level's
//! test. But what it never gives back is like a pile, and is judged as one.

use super::bucket::Period;
use super::evidence::Verdict;
use super::history::History;
use super::level::{self, NEGLIGIBLE};
use super::{pile, trend};

/// The floor must rise by this many times the level's deepest fall. One that only wanders seldom does.
const FALLS_FOR_RISE: u64 = 4;

/// The last quarter of a level that has falls must gain this share of what a quarter usually does.
const LAST_QUARTERS_SHARE: f64 = 0.5;

/// What a period holds at its end.
type Measure = fn(&Period) -> u64;

/// Judges the floor of the number of blocks, which the luck of their sizes does not disturb. `fall` is the
/// furthest that the level has been below its highest.
pub fn of_blocks(history: &History, periods: &[Period], fall: u64, least_gain: u64) -> Verdict {
    let measure: Measure = |period| period.live_blocks;
    let mut rises = rises(periods, measure);
    let mean_size = |last: &Period| last.live_bytes / last.live_blocks.max(1);
    let size = periods.last().map_or(0, mean_size);
    for rise in &mut rises {
        rise.surviving_bytes = rise.surviving_blocks.saturating_mul(size);
    }
    judge(history, periods, (&rises, measure), fall, least_gain)
}

/// Judges the floor of the bytes. Its rises count as blocks of the least size that is not negligible.
pub fn of_bytes(history: &History, periods: &[Period], fall: u64, least_gain: u64) -> Verdict {
    let measure: Measure = |period| period.live_bytes;
    let mut rises = rises(periods, measure);
    let later = trend::after_set_up(&rises).iter();
    let bytes: f64 = later.map(|rise| rise.surviving_bytes as f64).sum();
    let size = ((NEGLIGIBLE * bytes / rises.len() as f64) as u64).max(1);
    for rise in &mut rises {
        rise.surviving_blocks = rise.surviving_bytes / size;
    }
    judge(history, periods, (&rises, measure), fall, least_gain)
}

fn judge(
    history: &History,
    periods: &[Period],
    (rises, measure): (&[Period], Measure),
    fall: u64,
    least_gain: u64,
) -> Verdict {
    let least_gain = least_gain.max(fall.saturating_mul(FALLS_FOR_RISE));
    let mut gain = match pile::judge_rises(history, rises, least_gain) {
        Verdict::Leak(gain) if goes_on(periods, measure) => gain,
        _ => return Verdict::Healthy,
    };
    let since = periods.partition_point(|period| period.end < gain.since_step);
    (gain.shape, gain.blocks) = level::shape_of_blocks(&periods[since..], history);
    Verdict::Leak(gain)
}

/// The periods, as if what survived of each, in bytes and in blocks, were its rise of the floor.
///
/// A rise counts once the floor has passed all that the level had reached by the rise before. So the
/// floor of a level that swings about one height does not rise, not even in the last periods.
fn rises(periods: &[Period], measure: Measure) -> Vec<Period> {
    // The latest steps of a long run do not begin with nothing.
    let first = periods.first().filter(|first| first.start > 0);
    let start = first.map_or(0, measure);
    let (mut counted, mut to_pass, mut highest) = (start, start, start);
    let mut rises = periods.to_vec();
    for (index, period) in rises.iter_mut().enumerate() {
        let floor = periods[index..].iter().map(measure).min().unwrap_or(0);
        highest = highest.max(measure(period));
        let mut rise = 0;
        if floor > to_pass {
            (rise, counted, to_pass) = (floor - counted, floor, highest);
        }
        (period.surviving_bytes, period.surviving_blocks) = (rise, rise);
    }
    rises
}

/// A level that has falls raises its floor too seldom to show by that alone when it stops.
fn goes_on(periods: &[Period], measure: Measure) -> bool {
    let [first, _, third, last] = level::means_of_parts(periods, |it| measure(it) as f64);
    periods.is_sorted_by_key(measure) || last - third >= LAST_QUARTERS_SHARE * (last - first) / 3.0
}
