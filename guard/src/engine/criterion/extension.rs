//! Blocks that each step extends by the same amount, as each token does to a KV cache.

use super::bucket::Period;
use super::history::{Birth, History};
use super::trend;
use crate::model::SMALL_HEAP_BLOCK;

/// Three steps give two gains, which is the fewest that can be compared.
const LEAST_BIRTHS: usize = 3;

/// A jump that brings a block may be scratch space. So many are prompts, which each bring a mask.
const JUMPS_WITH_BLOCKS: usize = 3;

/// Whether its latest steps all gained the same, and no earlier ones more, as another prompt would.
pub fn is_even(history: &History, steps: u64) -> bool {
    let births = history.recent_births();
    let gain = |pair: &[Birth]| {
        let is_next_step = pair[1].step - pair[0].step == 1;
        (pair[1].bytes.checked_sub(pair[0].bytes)).filter(|_| is_next_step)
    };
    let mut gains = births.windows(2).map(gain);
    let Some(usual) = gains.next().flatten() else {
        return false;
    };
    let jumps = |pair: &&[Period]| {
        let expected = usual.saturating_mul(pair[1].end - pair[1].start);
        // Where there are more blocks, they may have only now become large enough to be seen.
        let newly_seen = pair[1].live_blocks.saturating_sub(pair[0].live_blocks);
        let gain = pair[1].live_bytes.saturating_sub(pair[0].live_bytes);
        gain > expected.saturating_add(newly_seen * SMALL_HEAP_BLOCK as u64)
    };
    let periods = history.periods(steps).whole;
    let mut jumps = trend::after_set_up(&periods).windows(2).filter(jumps);
    births.len() >= LEAST_BIRTHS
        && gains.all(|gain| gain == Some(usual))
        && jumps.clone().count() < JUMPS_WITH_BLOCKS
        && jumps.all(|pair| pair[1].live_blocks != pair[0].live_blocks)
}
