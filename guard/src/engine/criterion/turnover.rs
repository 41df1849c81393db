//! What the number and the ages of a site's blocks say about a rise in its bytes.

use super::bucket::Period;
use super::evidence::{Doubt, Shape, Verdict};
use super::history::History;
use super::{level, trend};

/// A site's blocks must have been replaced this many times each for their swelling to be a leak.
const TURNS_FOR_LEAK: u64 = 5;

/// Blocks that turn over more slowly than that must gain this share of their bytes to be in doubt. A
/// smaller gain may be the luck of their sizes.
const SHARE_BEYOND_LUCK: f64 = 0.5;

/// What is left of a verdict that rests on the bytes alone.
pub fn temper(verdict: Verdict, history: &History, periods: &[Period]) -> Verdict {
    let (Verdict::Leak(gain) | Verdict::InDoubt(_, gain)) = verdict else {
        return verdict;
    };
    let later = trend::after_set_up(periods).iter();
    let blocks: f64 = later.clone().map(|it| it.surviving_blocks as f64).sum();
    let bytes: f64 = later.map(|it| it.surviving_bytes as f64).sum();
    let is_young = ((history.freed_blocks() / TURNS_FOR_LEAK) as f64) < blocks;
    match gain.shape {
        Shape::BlockSwells if is_young => match gain.bytes as f64 >= SHARE_BEYOND_LUCK * bytes {
            true => Verdict::InDoubt(Doubt::Young, gain),
            false => Verdict::Healthy,
        },
        Shape::QueueLengthens if level::is_full(periods) => Verdict::Healthy,
        _ => verdict,
    }
}
