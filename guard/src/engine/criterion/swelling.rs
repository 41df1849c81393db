//! Blocks that are replaced by larger ones all through a run whose steps the guard has found.
//!
//! Such a step may end while an old block and its successor are both live. The site's level then leaps about, which
//! hides its rise from the other tests. The size of its blocks does not.

use super::LEAST_STEPS;
use super::evidence::{Evidence, Shape, Verdict};
use super::level::PARTS;

/// Its blocks must grow in at least one step of this many.
const STEPS_FOR_EACH_GAIN: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Swelling {
    first: u64,
    largest: u64,
    gains: u64,
    gained_in: u64,
    has_shrunk: bool,
}

impl Swelling {
    /// Takes the mean size of the blocks that have outlived a step.
    pub fn kept(&mut self, step: u64, size: u64) {
        self.has_shrunk |= size < self.largest / 2;
        if self.largest == 0 {
            self.first = size;
        }
        if size > self.largest {
            (self.largest, self.gains, self.gained_in) = (size, self.gains + 1, step);
        }
    }

    pub fn merge(&mut self, other: Self) {
        let has_shrunk = self.has_shrunk || other.has_shrunk;
        *self = std::cmp::max_by_key(*self, other, |it| it.gains);
        self.has_shrunk = has_shrunk;
    }

    /// `blocks` are live now. Some may be about to be freed, so at most two count.
    pub fn verdict(&self, blocks: u64, steps: u64, least_gain: u64) -> Verdict {
        let bytes = (self.largest - self.first).saturating_mul(blocks.min(2));
        let swells = !self.has_shrunk
            && self.gains >= LEAST_STEPS.max(steps / STEPS_FOR_EACH_GAIN)
            && self.gained_in >= steps - steps / (2 * PARTS as u64)
            && bytes >= least_gain;
        match swells {
            true => Verdict::Leak(Evidence {
                shape: Shape::BlockSwells,
                bytes,
                blocks: 0,
                bytes_per_step: bytes as f64 / steps as f64,
                since_step: 1,
            }),
            false => Verdict::Healthy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_that_grow_to_the_end_and_never_start_afresh_are_a_leak() {
        let leaks = |size: fn(u64) -> u64| {
            let mut swelling = Swelling::default();
            (1..=200).for_each(|step| swelling.kept(step, size(step) << 10));
            swelling.verdict(2, 200, 64 << 10) != Verdict::Healthy
        };
        assert!(leaks(|step| step));
        assert!(!leaks(|step| step.min(150)));
        assert!(!leaks(|step| if step < 50 { step } else { step - 49 }));
        assert!(!leaks(|step| step / 40 * 100 + 1));
    }
}
