//! Warns of threads that no guard judges, where what they allocate would matter if one did.

use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::context::{self, Context};
use crate::model::{Block, Check, Layer, Memory, SMALL_HEAP_BLOCK, Size, StackId, Threads, Worker};
use crate::runtime::guard::{LiveGuard, State, list};
use crate::runtime::process::harness;
use crate::stack;
use crate::sys::lock::Lock;

/// A stack keeps gaining once it has held more than ever in this many steps.
const TELLING_GAINS: u32 = 8;

/// What a stack's unjudged blocks hold, in a process that tests share.
#[derive(Default)]
struct Tally {
    live: Size,
    highest: Size,
    gains: u32,
    /// How many steps the guards had begun at its latest gain.
    gained_at: u64,
    is_told: bool,
}

static TALLIES: Lock<FxHashMap<StackId, Tally>> = Lock::new(FxHashMap::with_hasher(FxBuildHasher));

/// A thread that keeps gaining, with its latest block and all that this block's stack holds.
type Gain = (Worker, Block, Size);

static UNTOLD: Lock<Vec<Gain>> = Lock::new(Vec::new());

/// Takes a block that no step judges. Says whether its free is to be passed to [`freed`].
#[cold]
pub(crate) fn allocated(block: &mut Block) -> bool {
    let is_small = block.place.memory == Memory::Heap && block.size.get() < SMALL_HEAP_BLOCK as u64;
    if block.place.layer == Layer::Lent || is_small || !list::may_have_strays() {
        return false;
    }
    let is_stray = |context: &&Context| {
        !context.has_had_guard
            && context.adopters().next().is_none()
            && context.allowances().next().is_none()
    };
    context::read(|context| {
        let Some(context) = context.filter(is_stray) else {
            return false;
        };
        if block.stack == StackId::NONE {
            block.stack = stack::capture();
        }
        // Among tests that run side by side, a large block on the heap is most likely another test's.
        if !harness::is_shared()
            || (block.place.memory, block.place.layer) == (Memory::Device, Layer::Held)
        {
            list::for_each(|guard| note_if_large(guard, context, block));
        }
        harness::is_shared()
            .then(|| count(context, block))
            .is_some()
    })
}

fn is_concerned(guard: &LiveGuard, block: &Block) -> bool {
    guard.settings.threads == Threads::Auto && guard.settings.rules.judges(block.place.memory)
}

/// A guard keeps the first such block of its steady steps, and warns of it when the step ends.
fn note_if_large(guard: &Arc<LiveGuard>, context: &Context, block: &Block) {
    let rules = &guard.settings.rules;
    if !is_concerned(guard, block)
        || rules.applies(Check::Leak)
        || block.size < rules.large(block.place)
    {
        return;
    }
    let State {
        cell, steps, stray, ..
    } = &mut *guard.state.lock();
    let Some(session) = cell.drain().filter(|_| stray.is_none()) else {
        return;
    };
    let mut unexempt = steps.iter().filter(|(_, open)| open.allowed.is_none());
    if steps.exempting.is_empty() && unexempt.any(|(step, _)| session.judge.is_judging(step)) {
        *stray = Some(Box::new((context.worker().clone(), *block)));
    }
}

fn count(context: &Context, block: &Block) {
    let mut tallies = TALLIES.lock();
    let tally = tallies.entry(block.stack).or_default();
    tally.live += block.size;
    if tally.live <= tally.highest || tally.is_told {
        return;
    }
    let (live, mut steps, mut is_large) = (tally.live, 0, false);
    tally.highest = live;
    drop(tallies);
    list::for_each(|guard| {
        if is_concerned(guard, block) {
            steps += guard
                .state
                .lock()
                .cell
                .drain()
                .map_or(0, |it| it.judge.next_step().0);
            is_large |= live >= guard.settings.rules.large(block.place);
        }
    });
    let mut tallies = TALLIES.lock();
    let tally = tallies.entry(block.stack).or_default();
    tally.gains += u32::from(std::mem::replace(&mut tally.gained_at, steps) != steps);
    if tally.gains >= TELLING_GAINS && is_large && !std::mem::replace(&mut tally.is_told, true) {
        UNTOLD.lock().push((context.worker().clone(), *block, live));
    }
}

#[cold]
pub(crate) fn freed(block: &Block) {
    TALLIES
        .lock()
        .entry(block.stack)
        .and_modify(|it| it.live -= block.size);
}

/// The threads that keep gaining and that the user has yet to be told of.
pub(crate) fn take_gains() -> Vec<Gain> {
    std::mem::take(&mut UNTOLD.lock())
}
