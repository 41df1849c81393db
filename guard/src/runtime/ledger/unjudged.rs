//! The small heap blocks, where keepers are on by default.
//!
//! A scan needs them, since handles and collections are small. No guard and no trace hears of them, so
//! every verdict is what it would be without keepers.

use std::time::Duration;

use super::budget;
use super::shards::Shards;
use crate::config::keepers;
use crate::model::{Block, GuardId, Place, Size, StackId, StepId};
use crate::runtime::guard::State;
use crate::runtime::thread::attribution::{self, Judging};
use crate::stack;

/// A block is dated for this many of the guards that judge its thread, the innermost.
const MOST_GUARDS: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Unjudged {
    size: Size,
    stack: StackId,
    may_point: bool,
    /// Who would count it, and in which step. No guard has the default id.
    made_in: [(GuardId, StepId); MOST_GUARDS],
}

static BLOCKS: Shards<Unjudged> = Shards::new();

/// Records a new block. Call it with tracking off.
pub(crate) fn add(address: u64, size: Size, may_point: bool) {
    let stopwatch = budget::time_block();
    let mut block = Unjudged {
        size,
        stack: stack::capture(),
        may_point,
        made_in: Default::default(),
    };
    attribution::with(|judging| {
        let steps = judging.iter().filter_map(counting_step);
        (block.made_in.iter_mut().zip(steps)).for_each(|(slot, step)| *slot = step);
    });
    put(address, block);
    if let Some(stopwatch) = stopwatch {
        spend(stopwatch.estimate());
    }
}

/// The step that a large block would count for.
fn counting_step(judging: &Judging) -> Option<(GuardId, StepId)> {
    let State { cell, steps, .. } = &mut *judging.guard.state.lock();
    let step = match judging.step {
        _ if judging.exemption(steps)?.is_some() => return None,
        StepId::BETWEEN => cell.drain()?.judge.next_step(),
        step => step,
    };
    Some((judging.guard.id, step))
}

pub(crate) fn put(address: u64, block: Unjudged) {
    BLOCKS.insert(address, block);
}

pub(crate) fn take(address: u64) -> Option<Unjudged> {
    BLOCKS.remove(address)
}

/// Notes time that keepers have taken. If they are on by default and it is too much, this turns them off.
pub(crate) fn spend(time: Duration) {
    if !keepers::are_asked_for() && !budget::allows(time) {
        keepers::turn_off();
        BLOCKS.each().for_each(|mut it| *it = Default::default());
    }
}

/// Visits every block with its address and its steps, with tracking off.
pub(super) fn for_each(mut visit: impl FnMut(u64, &Block, &[(GuardId, StepId)])) {
    for shard in BLOCKS.each() {
        for (&address, it) in shard.iter() {
            let mut block = Block::new(Place::HEAP, it.size, it.stack);
            block.marks.may_point = it.may_point;
            visit(address, &block, &it.made_in);
        }
    }
}
