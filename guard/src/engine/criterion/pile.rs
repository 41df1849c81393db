//! Blocks that pile up: they are never freed, and new ones keep coming.
//!
//! Only blocks that are far older than any that the site has freed count, so a cache that turns
//! over and a list that is reset in each epoch have no pile. A *gain* is a period in which some of
//! those blocks were born, however many: one kept graph is one gain.

use super::bucket::Period;
use super::evidence::{Doubt, Evidence, Shape, Verdict};
use super::history::History;
use super::trend::{self, SET_UP_STEPS};

/// A block is overdue at this many times the greatest age at which the site has freed one.
const OVERDUE: u64 = 2;

/// Fewer gains than this, after the set-up, are one-time events such as an optimiser's state.
const GAINS_FOR_DOUBT: usize = 3;

/// This many gains make a leak if they keep a rhythm, as five epochs do, or if they are strays.
const TELLING_GAINS: usize = 4;

/// In a rhythm, the longest gap is at most this many times the shortest, as epochs differ a little.
const RHYTHM_SPREAD: f64 = 1.5;

/// Gains at random times need this many, since a few one-time events come at random too.
const RANDOM_GAINS: usize = 7;

/// One-time events tend to come early, so gains that do not need only this many.
const EVEN_GAINS: usize = 6;

/// A cache always misses at the start, and then meets its rare keys at random. So a site that also
/// gained in the set-up needs this many, which is enough for a falling rate to show.
const CACHE_LIKE_GAINS: usize = 12;

/// Overdue blocks are strays if the site has freed this many for each, as a cache would not.
const FREED_FOR_EACH_STRAY: u64 = 2;

/// A pile that is slowing, or may be a cache, is worth a notice if it gained this often in its second half.
pub const LATE_GAINS_FOR_DOUBT: usize = 5;

/// A pause that would fit in the run more often than this is a lull, and no new beginning.
const LONG_PAUSES_IN_A_RUN: usize = 8;

pub fn judge(history: &History, periods: &[Period], steps: u64, least_gain: u64) -> Verdict {
    let last_overdue = steps.saturating_sub(history.longest_life().saturating_mul(OVERDUE));
    let overdue = periods.partition_point(|period| period.end <= last_overdue);
    let strays = history.freed_blocks() / FREED_FOR_EACH_STRAY;
    judge_first(overdue, periods, history, strays, least_gain)
}

/// Judges periods whose survivors stand for the rises of a floor. Those need no age, and are no strays.
pub fn judge_rises(history: &History, periods: &[Period], least_gain: u64) -> Verdict {
    judge_first(periods.len(), periods, history, 0, least_gain)
}

/// Only the first `overdue` periods count. A pile of up to `strays` blocks is one of strays.
fn judge_first(
    overdue: usize,
    periods: &[Period],
    history: &History,
    strays: u64,
    least_gain: u64,
) -> Verdict {
    if trend::has_stopped(&gains_in(periods), periods.len()) && !began_again(periods) {
        return Verdict::Healthy;
    }
    let overdue = &periods[..overdue];
    let judge_from = |first: usize| {
        Pile::new(&overdue[first..], history).map_or(Verdict::Healthy, |pile| {
            pile.verdict(pile.evidence(history), periods, strays, least_gain)
        })
    };
    match after_long_pause(overdue) {
        Some(first) => judge_from(first).or_graver(judge_from(0)),
        None => judge_from(0),
    }
}

/// Whether a pile that began after a long pause is still gaining by its own pace.
fn began_again(periods: &[Period]) -> bool {
    after_long_pause(periods).is_some_and(|first| {
        !trend::has_stopped(&gains_in(&periods[first..]), periods.len() - first)
    })
}

/// Where a late leak would have begun: at the gain that ends a pause longer than all the others
/// together, if enough gains follow to be judged alone.
fn after_long_pause(periods: &[Period]) -> Option<usize> {
    let gains = gains_in(periods);
    let (before, longest) = trend::gaps(&gains)
        .enumerate()
        .max_by_key(|&(_, gap)| gap)?;
    let idle: usize = trend::gaps(&gains).map(|gap| gap - 1).sum();
    let later = &gains[before + 1..];
    let is_long = 2 * (longest - 1) > idle && longest >= periods.len() / LONG_PAUSES_IN_A_RUN;
    (is_long && later.len() >= RANDOM_GAINS).then(|| later[0])
}

/// The indices of the periods that have survivors.
fn gains_in(periods: &[Period]) -> Vec<usize> {
    let gained = |&index: &usize| periods[index].surviving_blocks > 0;
    (0..periods.len()).filter(gained).collect()
}

struct Pile<'a> {
    /// The periods from about where it began to the last whose survivors are overdue.
    periods: &'a [Period],
    /// The indices of those that gained.
    gains: Vec<usize>,
    /// How many of the gains are set-up.
    set_up: usize,
}

impl<'a> Pile<'a> {
    fn new(periods: &'a [Period], history: &History) -> Option<Self> {
        let gains = gains_in(periods);
        // The first period of a long run holds more than the set-up.
        let has_set_up = history.first_birth() <= SET_UP_STEPS;
        let is_set_up = |index: &&usize| has_set_up && trend::is_set_up(&periods[**index]);
        let set_up = gains.iter().filter(is_set_up).count();
        if gains.len() - set_up < GAINS_FOR_DOUBT {
            return None;
        }
        // It began about one usual pause before its first gain.
        let usual_gap = (gains.last()? - gains[0]) / (gains.len() - 1);
        let periods = &periods[gains[0].saturating_sub(usual_gap - 1)..];
        let gains = gains_in(periods);
        Some(Self {
            periods,
            gains,
            set_up,
        })
    }

    fn verdict(
        &self,
        evidence: Evidence,
        judged: &[Period],
        strays: u64,
        least_gain: u64,
    ) -> Verdict {
        if evidence.bytes < least_gain || trend::has_stopped(&self.gains, self.periods.len()) {
            return Verdict::Healthy;
        }
        let doubt_if_still_gaining = |doubt| {
            let late = &self.periods[self.periods.len() / 2..];
            let is_gaining = gains_in(late).len() >= LATE_GAINS_FOR_DOUBT
                && sum(late, |period| period.surviving_bytes) >= least_gain;
            match is_gaining {
                true => Verdict::InDoubt(doubt, evidence),
                false => Verdict::Healthy,
            }
        };
        let blocks = self.blocks_by_period();
        if trend::is_slowing(&blocks) && !trend::is_steady_after_start(&blocks) {
            return doubt_if_still_gaining(Doubt::Slowing);
        }
        let is_telling =
            evidence.blocks <= strays || self.repeats_a_pattern() || self.keeps_a_rhythm();
        let may_be_a_cache = !is_telling && self.set_up > 0;
        let needed = match (is_telling, may_be_a_cache) {
            (true, _) => TELLING_GAINS,
            (false, false) if trend::may_be_thinning(&blocks) => RANDOM_GAINS,
            (false, false) => EVEN_GAINS,
            (false, true) => CACHE_LIKE_GAINS,
        };
        let is_long = trend::is_long(steps_in(self.periods) as f64, judged);
        if is_long && self.gains.len() - self.set_up >= needed {
            Verdict::Leak(evidence)
        } else if may_be_a_cache {
            doubt_if_still_gaining(Doubt::Sparse)
        } else {
            Verdict::InDoubt(Doubt::Sparse, evidence)
        }
    }

    /// The survivors of each period. Set-up counts for no more than the greatest later gain.
    fn blocks_by_period(&self) -> Vec<f64> {
        let blocks = self.periods.iter().map(|period| period.surviving_blocks);
        let greatest = trend::after_set_up(self.periods)
            .iter()
            .map(|period| period.surviving_blocks)
            .max();
        blocks
            .map(|blocks| blocks.min(greatest.unwrap_or(0)) as f64)
            .collect()
    }

    /// Whether the gains after the set-up are about evenly spaced, and the next is not overdue.
    fn keeps_a_rhythm(&self) -> bool {
        let gains = &self.gains[self.set_up..];
        let shortest = trend::gaps(gains).min().unwrap_or(0);
        // Rounding to periods may add one to any gap.
        let longest = (RHYTHM_SPREAD * shortest as f64) as usize + 1;
        let since_last = self.periods.len() - 1 - gains[gains.len() - 1];
        let mut gaps = trend::gaps(&self.gains).chain([since_last]);
        gaps.all(|gap| gap <= longest)
    }

    /// Whether each of at least [`TELLING_GAINS`] equal rounds has several gains, at the same places.
    fn repeats_a_pattern(&self) -> bool {
        // Rounding to periods may split a gain in two, or join two that are close.
        let has_gain_near = |index: usize| self.gains.iter().any(|gain| gain.abs_diff(index) <= 1);
        let repeats_after = |round: usize| {
            self.gains.iter().all(|&gain| {
                (gain < round || has_gain_near(gain - round))
                    && (gain + round + 1 >= self.periods.len() || has_gain_near(gain + round))
            })
        };
        let longest = self.periods.len().div_ceil(TELLING_GAINS) + 1;
        // Among dense gains, any place is near one.
        let is_sparse = 3 * self.gains.len() <= self.periods.len();
        is_sparse && self.gains.len() >= RANDOM_GAINS && (2..=longest).any(repeats_after)
    }

    fn evidence(&self, history: &History) -> Evidence {
        let counted = trend::after_set_up(self.periods);
        let bytes = sum(counted, |period| period.surviving_bytes);
        // One that gains in every period began with its first block, wherever in the period that was.
        let idle = match self.gains[0] {
            0 => (history.first_birth() - 1).saturating_sub(counted[0].start),
            _ => 0,
        };
        Evidence {
            shape: Shape::BlocksPileUp,
            bytes,
            blocks: sum(counted, |period| period.surviving_blocks),
            bytes_per_step: bytes as f64 / steps_in(counted).saturating_sub(idle).max(1) as f64,
            since_step: (self.periods[self.gains[0]].start + 1).max(history.first_birth()),
        }
    }
}

fn steps_in(periods: &[Period]) -> u64 {
    sum(periods, |period| period.end - period.start)
}

fn sum(periods: &[Period], count: impl Fn(&Period) -> u64) -> u64 {
    periods.iter().map(count).fold(0, u64::saturating_add)
}
