//! What the tests of all shapes ask of growth: is it long enough, is it slowing, has it stopped?

use super::bucket::Period;

/// What these first steps keep is set-up. A result that is held over first shows in the second.
pub const SET_UP_STEPS: u64 = 2;

/// A leak must have gone on for this share of the steps that are judged: the whole run, or its latest.
const LEAST_SHARE_OF_STEPS: f64 = 0.25;

/// Growth is new if it is this many times as fast as it was earlier in the run.
const FASTER: f64 = 4.0;

/// The centre of gains whose rate falls in a straight line to nothing. Steady gains have 1/2.
const DYING_CENTRE: f64 = 1.0 / 3.0;

/// The centre of gains whose rate falls by about a third. Any less is still steady.
const STEADY_CENTRE: f64 = 0.465;

/// Between those two, the centre must be this many standard errors short of 1/2 to be believed.
/// It is more than the usual three, since gains that come in bursts make the error seem small.
const STANDARD_ERRORS: f64 = 4.0;

/// A cache that meets ever rarer keys, and so grows as the square root of the steps, has about this centre
/// even when its start is left out.
const THINNING_CENTRE: f64 = 0.42;

/// A centre that is this many standard errors beyond that belongs to steady gains.
const ERRORS_FOR_STEADY: f64 = 1.5;

/// The start, in which a cache meets its common keys, is one of this many parts of a run.
const PARTS_FOR_START: usize = 8;

/// Growth has stopped once a pause as long as the present one would be this unlikely by chance.
const UNLIKELY: f64 = 0.005;

/// The pause must also be this many times the longest so far, since gains may come in bursts.
const LONGER_PAUSE: f64 = 2.5;

pub fn is_set_up(period: &Period) -> bool {
    period.start < SET_UP_STEPS
}

pub fn after_set_up(periods: &[Period]) -> &[Period] {
    &periods[periods.partition_point(is_set_up)..]
}

/// Whether growth that has gone on for `duration` steps is long enough to judge, among these periods.
pub fn is_long(duration: f64, judged: &[Period]) -> bool {
    let steps: u64 = judged.iter().map(|period| period.end - period.start).sum();
    duration >= LEAST_SHARE_OF_STEPS * steps as f64
}

/// Whether growth since `step` is new to the `whole` run. Growth that is old and slowing looks steady
/// over a short stretch, so only the whole run can judge it.
pub fn is_new(step: u64, bytes_per_step: f64, whole: &[Period]) -> bool {
    let before = whole.partition_point(|period| period.end < step);
    if 2 * before < whole.len() {
        return false;
    }
    // The first quarter may hold set-up, and the last the start of this very growth.
    let (from, to) = (whole[before / 4], whole[before * 3 / 4]);
    let earlier = (to.mean_bytes - from.mean_bytes) / (to.end - from.end) as f64;
    bytes_per_step >= FASTER * earlier
}

/// Whether gains, made in equal periods one after another, are dying down.
pub fn is_slowing(gains: &[f64]) -> bool {
    let (centre, error) = centre(gains);
    centre < DYING_CENTRE || centre < STEADY_CENTRE.min(0.5 - STANDARD_ERRORS * error)
}

/// Whether they come early enough to be a cache's, though they may be too few to be sure of it.
pub fn may_be_thinning(gains: &[f64]) -> bool {
    centre(gains).0 < THINNING_CENTRE
}

/// Whether they are clearly steady once a faster start is over.
pub fn is_steady_after_start(gains: &[f64]) -> bool {
    let later = &gains[gains.len().div_ceil(PARTS_FOR_START)..];
    let (centre, error) = centre(later);
    centre - ERRORS_FOR_STEADY * error > THINNING_CENTRE && !is_slowing(later)
}

/// The gains' centre of mass in time, from 0 at the start to 1 at the end, and its standard error.
fn centre(gains: &[f64]) -> (f64, f64) {
    let (periods, total) = (gains.len() as f64, gains.iter().sum::<f64>());
    let weighted = gains
        .iter()
        .zip(0..)
        .map(|(gain, index)| gain * (f64::from(index) + 0.5));
    let centre = weighted.sum::<f64>() / total / periods;
    // Differences between neighbours measure the noise, and leave out the trend.
    let jumps = gains.windows(2).map(|pair| (pair[1] - pair[0]).powi(2));
    let variance = jumps.sum::<f64>() / (2.0 * (periods - 1.0));
    // A position that is uniform from 0 to 1 has a variance of 1/12.
    let error = (variance * periods / 12.0).sqrt() / total;
    (centre, error)
}

/// Whether growth has visibly stopped, given the indices of those of the `periods` that gained.
pub fn has_stopped(gained: &[usize], periods: usize) -> bool {
    let (Some(first), Some(last)) = (gained.first(), gained.last()) else {
        return true;
    };
    let pause = (periods - 1 - last) as f64;
    let longest_pause = gaps(gained).max().map_or(0, |gap| gap - 1) as f64;
    // The span counts one idle period more, so that an idle period is never held impossible.
    let chance_of_gain = gained.len() as f64 / (last - first + 2) as f64;
    pause > LONGER_PAUSE * longest_pause && (1.0 - chance_of_gain).powf(pause) < UNLIKELY
}

/// The distances between neighbouring indices.
pub fn gaps(indices: &[usize]) -> impl Iterator<Item = usize> {
    indices.windows(2).map(|pair| pair[1] - pair[0])
}
