//! Which lines may differ between two runs of one program, since their threads were scheduled otherwise.

use rustc_hash::{FxHashMap, FxHashSet};

use super::run::SavedPlace;
use super::tolerance::Statistic;
use crate::cli::trace::workers::WorkerLine;

/// The names of the lines whose change in a statistic is put down to timing.
pub(super) fn lines<'a>(
    old: &SavedPlace,
    new: &'a SavedPlace,
    statistic: Statistic,
) -> FxHashSet<&'a str> {
    let old: FxHashMap<_, _> = old.worker_lines.iter().map(|it| (&it.line, it)).collect();
    let is_explained = |new: &&WorkerLine| {
        old.get(&new.line)
            .is_some_and(|old| explains(old, new, statistic))
    };
    new.worker_lines
        .iter()
        .filter(is_explained)
        .map(|it| &*it.line)
        .collect()
}

/// Timing changes how many blocks there are in some steps. A change to the program makes the blocks
/// larger, or takes most steps past all that the old run reached.
fn explains(old: &WorkerLine, new: &WorkerLine, statistic: Statistic) -> bool {
    let has_like_blocks = new.largest_block <= old.largest_block;
    match statistic {
        Statistic::Peak => has_like_blocks && new.peak.lower_quartile <= old.peak.highest,
        // A step may end at any level of a queue, but scratch space that outlives its step is news.
        Statistic::Kept => {
            let reached = if old.kept.highest > 0 {
                old.peak.highest
            } else {
                0
            };
            has_like_blocks && new.kept.lower_quartile <= reached
        }
        Statistic::Allocations => new.allocations.lower_quartile <= old.allocations.highest,
    }
}
