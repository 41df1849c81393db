//! A level that keeps rising, whatever becomes of the blocks.
//!
//! It finds where the rise began, cuts the run from there into equal parts, and asks that each
//! part's mean be above the last by a like amount. Means smooth out noise and saw-teeth. A step, a
//! plateau or a random walk leaves some parts with no gain.

use super::bucket::Period;
use super::evidence::{Doubt, Evidence, Shape, Verdict};
use super::history::History;
use super::trend;

/// With fewer parts a random walk often rises in all. With more, a leak of each epoch skips some.
pub const PARTS: usize = 8;

/// A part's gain counts for at most this many times the median, so a one-time jump hides nothing.
const GREATEST_GAIN: f64 = 2.0;

/// The mean gain must be this many standard errors above nothing (Student's t). Seven independent
/// gains of a level that only wanders reach it about once in eight hundred runs.
const LEAST_STEADINESS: f64 = 5.0;

/// A rise in a few jumps needs this much. Even jumps reach it, and the rare keys of a cache do not.
const STAIRCASE_STEADINESS: f64 = 8.0;

/// A stretch has all but stopped if it gains less than this share of the usual gain.
pub const NEGLIGIBLE: f64 = 0.25;

/// A level that has fallen before may fall again, as a cache does at the end of a long request.
/// The rise is in doubt from this many times the deepest earlier fall, and a leak from the next.
const FALLS_FOR_DOUBT: f64 = 4.0;
pub const FALLS_FOR_LEAK: f64 = 8.0;

/// A cycle that nearly fits the periods is hidden in their means, but makes them drift by up to
/// about a sixteenth of its swing. A rise must be more than the swing divided by this.
const SWING_FOR_EACH_BYTE: u64 = 8;

/// A rise that goes on to the end of the run.
#[derive(Clone, Copy)]
pub struct Rise<'a> {
    /// The periods from where it began.
    periods: &'a [Period],
    since_step: u64,
    bytes: f64,
    /// Whether it reached a new height in most periods.
    is_dense: bool,
    doubt: Option<Doubt>,
}

impl<'a> Rise<'a> {
    /// `swing` is about how far the level may go up and down within one period.
    pub fn find(judged: &'a [Period], steps: u64, least_gain: u64, swing: u64) -> Option<Self> {
        let least_gain = least_gain.max(swing / SWING_FOR_EACH_BYTE);
        let all = trend::after_set_up(judged);
        let rise_from = |onset| Self::from_period(all, onset, judged, least_gain);
        let likeliest = rise_from(onset(all, steps)?);
        // Noise may mislead the fit, so the whole run is tried too.
        let whole = rise_from(0);
        // A cache that fills early may hide a slower leak. Its own last few keys are not one.
        let second_half = rise_from(all.len() / 2)
            .filter(|rise| rise.is_dense && !trend::may_be_thinning(&gains_of_parts(rise.periods)));
        let mut rises = [likeliest, whole, second_half].into_iter().flatten();
        rises.find(|rise| rise.doubt.is_none()).or(likeliest)
    }

    /// `all` is what follows the set-up in `judged`.
    fn from_period(
        all: &'a [Period],
        onset: usize,
        judged: &[Period],
        least_gain: u64,
    ) -> Option<Self> {
        if all.len() - onset < PARTS {
            return None;
        }
        let periods = &all[onset..];
        let duration = (periods[periods.len() - 1].end - periods[0].start) as f64;

        let gains = gains_of_parts(periods);
        let mean_gain = mean(&gains);
        let bytes = mean_gain * PARTS as f64;
        let heights = new_heights(periods, bytes);
        let is_dense = 2 * heights.len() > periods.len();
        let fall = deepest_fall(&all[..=onset]);
        if gains.iter().any(|&gain| gain <= 0.0)
            || bytes < least_gain as f64
            || bytes < FALLS_FOR_DOUBT * fall
            // A saw-tooth that nearly fits the parts makes their means drift, by less than a tooth.
            || bytes < deepest_fall(periods)
            || trend::has_stopped(&heights, periods.len())
        {
            return None;
        }
        let doubt = if trend::is_slowing(&gains) {
            let last_gain = gains[gains.len() - 1];
            if last_gain < NEGLIGIBLE * mean_gain || is_full(periods) {
                return None;
            }
            Some(Doubt::Slowing)
        } else if steadiness(&gains) < LEAST_STEADINESS {
            return None;
        } else {
            let is_long = trend::is_long(duration, judged);
            let is_sure = is_dense || steadiness(&gains) >= STAIRCASE_STEADINESS;
            (!is_long || !is_sure || bytes < FALLS_FOR_LEAK * fall).then_some(Doubt::Sparse)
        };
        Some(Self {
            periods,
            since_step: if onset == 0 { judged[0] } else { periods[0] }.start + 1,
            bytes,
            is_dense,
            doubt,
        })
    }

    pub fn shape_of_blocks(&self, history: &History) -> (Shape, u64) {
        shape_of_blocks(self.periods, history)
    }

    pub fn verdict(&self, shape: Shape, blocks: u64) -> Verdict {
        let steps = self.periods[self.periods.len() - 1].end - self.periods[0].start;
        let evidence = Evidence {
            shape,
            bytes: self.bytes as u64,
            blocks,
            bytes_per_step: self.bytes / steps as f64,
            since_step: self.since_step,
        };
        match self.doubt {
            Some(doubt) => Verdict::InDoubt(doubt, evidence),
            None => Verdict::Leak(evidence),
        }
    }
}

/// What the blocks did while the level rose over these periods, and how many were gained.
pub fn shape_of_blocks(periods: &[Period], history: &History) -> (Shape, u64) {
    let [first, middle, last] =
        [0, periods.len() / 2, periods.len() - 1].map(|index| periods[index]);
    // Over the second half, did their number grow by even half as much as their bytes?
    let more_blocks = last.live_blocks as f64 / middle.live_blocks as f64 - 1.0;
    let more_bytes = last.mean_bytes / middle.mean_bytes - 1.0;
    if more_blocks < more_bytes / 2.0 && history.freed_blocks() > 0 {
        return (Shape::BlockSwells, 0);
    }
    let is_passed_over = |period: &Period| {
        period.surviving_blocks > 0 && last.end - period.end > history.longest_life()
    };
    let shape = match periods.iter().any(is_passed_over) {
        true => Shape::BlocksPileUp,
        false => Shape::QueueLengthens,
    };
    (shape, last.live_blocks.saturating_sub(first.live_blocks))
}

/// The period where a line that is flat and then rises fits the levels best, by least squares.
/// It leaves at least one period for each part.
fn onset(periods: &[Period], steps: u64) -> Option<usize> {
    let levels: Vec<f64> = periods.iter().map(|period| period.mean_bytes).collect();
    let levels = centred(&levels);
    let fit = |onset: usize| {
        let since = |period: &Period| period.start.saturating_sub(periods[onset].start);
        let line: Vec<f64> = periods
            .iter()
            .map(|period| since(period) as f64 / steps as f64)
            .collect();
        let line = centred(&line);
        dot(&line, &levels) / dot(&line, &line).sqrt()
    };
    let fits = (0..=periods.len().checked_sub(PARTS)?).map(|onset| (onset, fit(onset)));
    let (onset, _) = fits.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(onset)
}

/// The mean of `level` in each of some equal parts.
pub fn means_of_parts<const N: usize>(
    periods: &[Period],
    level: impl Fn(&Period) -> f64,
) -> [f64; N] {
    let origin = periods[0].start;
    let length = (periods[periods.len() - 1].end - origin) as f64 / N as f64;
    std::array::from_fn(|part| {
        let (from, to) = (part as f64 * length, (part + 1) as f64 * length);
        let share = |period: &Period| {
            let (start, end) = ((period.start - origin) as f64, (period.end - origin) as f64);
            (end.min(to) - start.max(from)).max(0.0) / length
        };
        periods
            .iter()
            .map(|period| share(period) * level(period))
            .sum()
    })
}

/// How far each part's mean level is above that of the part before.
fn gains_of_parts(periods: &[Period]) -> Vec<f64> {
    let means: [f64; PARTS] = means_of_parts(periods, |it| it.mean_bytes - periods[0].mean_bytes);
    // Whole bytes, so that rounding does not make a flat stretch gain.
    let gain = |part: usize| (means[part] - means[part - 1]).round();
    let gains: Vec<f64> = (1..PARTS).map(gain).collect();
    let mut sorted = gains.clone();
    sorted.sort_by(f64::total_cmp);
    let greatest = GREATEST_GAIN * sorted[sorted.len() / 2];
    gains.iter().map(|gain| gain.min(greatest)).collect()
}

/// The indices of the periods in which a level that rose by `bytes` in all reached a new height.
fn new_heights(periods: &[Period], bytes: f64) -> Vec<usize> {
    let margin = NEGLIGIBLE * bytes / periods.len() as f64;
    records(periods.iter().map(|period| period.mean_bytes), margin)
}

/// Whether the number of blocks rose and has stopped, as in a full buffer whose bytes only wander.
pub fn is_full(periods: &[Period]) -> bool {
    let rises = records(periods.iter().map(|period| period.live_blocks as f64), 0.0);
    rises.len() >= PARTS && trend::has_stopped(&rises, periods.len())
}

/// The indices of the values that exceed all earlier ones by more than `margin`.
pub fn records(values: impl Iterator<Item = f64>, margin: f64) -> Vec<usize> {
    let mut highest = f64::NEG_INFINITY;
    let mut records = Vec::new();
    for (index, value) in values.enumerate() {
        if index > 0 && value > highest + margin {
            records.push(index);
        }
        highest = highest.max(value);
    }
    records
}

fn deepest_fall(periods: &[Period]) -> f64 {
    let (mut highest, mut deepest) = (f64::NEG_INFINITY, 0f64);
    for period in periods {
        highest = highest.max(period.mean_bytes);
        deepest = deepest.max(highest - period.mean_bytes);
    }
    deepest
}

/// The mean gain in standard errors.
fn steadiness(gains: &[f64]) -> f64 {
    let (count, deviations) = (gains.len() as f64, centred(gains));
    mean(gains) / (dot(&deviations, &deviations) / (count - 1.0) / count).sqrt()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn centred(values: &[f64]) -> Vec<f64> {
    let mean = mean(values);
    values.iter().map(|value| value - mean).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}
