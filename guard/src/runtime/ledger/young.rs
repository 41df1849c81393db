//! The small heap blocks that the open steps have made, where keepers are asked for.
//!
//! Nearly all of them are freed within their step, and say nothing about a leak. So they wait here,
//! and the guards hear only of those that are live when a step ends, or when anything else changes
//! whose the thread's allocations are. A shard's lock comes before all others.

use std::cell::Cell;

use super::events::{self, NewBlock};
use super::shards::Shards;
use crate::model::{Marks, Place, Size, StackId};
use crate::runtime::process::{self, Key};
use crate::runtime::thread::context::{self, Context};
use crate::sys::lock::Tracking;

#[derive(Clone, Copy)]
pub(crate) struct Young {
    size: Size,
    stack: StackId,
    marks: Marks,
    thread: Key,
}

static YOUNG: Shards<Young> = Shards::new();

thread_local! {
    /// The thread's key, while some of its blocks may be waiting.
    static WAITING: Cell<Option<Key>> = const { Cell::new(None) };
}

/// Lets a block wait, and says so, if a step is open on the thread. Call it with tracking off.
pub(crate) fn add(new: &NewBlock) -> bool {
    let is_in_step = |it: &&Context| it.own_steps().next().is_some();
    let in_step = || context::read(|it| Some(it.filter(is_in_step)?.key));
    let Some(thread) = WAITING.get().or_else(in_step) else {
        return false;
    };
    WAITING.set(Some(thread));
    let young = Young {
        size: new.block.size,
        stack: new.block.stack,
        marks: new.block.marks,
        thread,
    };
    put(new.address.value, young);
    true
}

pub(crate) fn put(address: u64, young: Young) {
    YOUNG.insert(address, young);
}

pub(crate) fn take(address: u64) -> Option<Young> {
    YOUNG.remove(address)
}

/// Tells the guards of the thread's waiting blocks.
#[inline]
pub(super) fn hand_over() {
    if WAITING.get().is_some() {
        hand_over_now();
    }
}

#[cold]
fn hand_over_now() {
    if Tracking::current() == Tracking::Off || process::is_off() {
        return;
    }
    let thread = WAITING.take();
    // The lock is held throughout, so that a free on another thread finds its block somewhere.
    for mut shard in YOUNG.each() {
        for (address, young) in shard.extract_if(|_, it| Some(it.thread) == thread) {
            events::add(&young.block(address));
        }
    }
}

/// Visits every waiting block, with tracking off.
pub(super) fn for_each(mut visit: impl FnMut(NewBlock)) {
    for shard in YOUNG.each() {
        shard.iter().for_each(|(&at, it)| visit(it.block(at)));
    }
}

impl Young {
    fn block(&self, address: u64) -> NewBlock<'static> {
        let mut new = NewBlock::new(Place::HEAP, address, self.size);
        (new.block.stack, new.block.marks) = (self.stack, self.marks);
        new
    }
}
