//! Blocks that each step extends by the same amount, as each token does to a KV cache.

use super::bucket::Period;
use super::history::{Birth, History};
use super::trend;

/// Three steps give two gains, which is the fewest that can be compared.
const LEAST_BIRTHS: usize = 3;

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
    // Where there are more blocks, some have only now become large enough to be seen.
    let jumps = |pair: &[Period]| {
        let expected = usual.saturating_mul(pair[1].end - pair[1].start);
        pair[1].live_blocks == pair[0].live_blocks
            && pair[1].live_bytes.saturating_sub(pair[0].live_bytes) > expected
    };
    let periods = history.periods(steps).whole;
    births.len() >= LEAST_BIRTHS
        && gains.all(|gain| gain == Some(usual))
        && !trend::after_set_up(&periods).windows(2).any(jumps)
}
