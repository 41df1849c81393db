//! Tells the guards and the trace of one allocation or free. Call this with tracking off and no lock held.

use std::sync::atomic::Ordering::Relaxed;

use super::blocks::{Address, Entry};
use crate::model::{Memory, Provenance, StackId, StepId};
use crate::runtime::guard::{State, unmarked};
use crate::runtime::process::{self, recording, remainders};
use crate::runtime::thread::attribution::Judging;
use crate::runtime::thread::strays;
use crate::stack;

#[inline(always)]
pub(super) fn count(
    entry: &mut Entry,
    (address, label): (u64, Option<&str>),
    is_driver_call: bool,
    has_launched: impl FnOnce() -> bool,
    judging: &[Judging],
) {
    let (block, is_judged) = (&mut entry.block, !judging.is_empty());
    // Blocks off the heap get a stack outside steps too, to explain an out-of-memory error.
    let may_be_shown = || block.place.memory != Memory::Heap && process::newest_guard().0 > 0;
    if block.stack == StackId::NONE && (is_judged || may_be_shown()) {
        block.stack = stack::capture();
    }
    if !is_judged {
        block.marks.stray = strays::allocated(block);
    }
    if let Some(guard) = unmarked::guard() {
        guard.feed().before_allocating(block, has_launched);
    }
    let mut recording = recording::lock();
    let mut late = Vec::new();
    for &(mut it @ Judging { guard, other, .. }) in judging {
        if is_driver_call && !guard.watches_driver_calls.load(Relaxed) {
            continue;
        }
        let State { cell, steps, .. } = &mut *guard.state.lock();
        // Another thread's step may have ended while the stack was taken.
        if other.is_some() && guard.judges_between && steps.get(it.step).is_none() {
            it.step = StepId::BETWEEN;
            late.push(guard.id);
        }
        let Some(exemption) = it.exemption(steps) else {
            continue;
        };
        let worker = other.map(|other| other.worker());
        let (exemption, provenance) = (exemption.as_ref(), Provenance { worker, label });
        if let Some(claim) = cell.allocate(it.step, &entry.block, exemption, provenance) {
            entry.add(guard, claim);
        }
    }
    recording.add(|trace| {
        let origin = |id| {
            let Judging { step, other, .. } = judging.iter().find(|it| it.guard.id == id)?;
            let step = if late.contains(&id) {
                StepId::BETWEEN
            } else {
                *step
            };
            Some((step, other.map(|other| other.worker())))
        };
        trace.allocated((address, label), entry, origin)
    });
    recording.unlock_and_spill();
}

/// Adds a block to the live ones. If another has its address, then the free of that one went unseen.
#[inline(always)]
pub(super) fn insert(address: Address, entry: Entry) {
    if let Some(stale) = address.insert(entry) {
        free_outside_steps(&stale);
    }
}

#[cold]
pub(super) fn free_outside_steps(live: &Entry) {
    free(live, &[]);
}

#[inline(always)]
pub(super) fn free(live: &Entry, during: &[Judging]) {
    let during = during.iter().map(|it| (it.guard, it.step));
    let mut recording = recording::lock();
    recording.add(|trace| trace.freed(live, during.clone()));
    live.free(during);
    recording.unlock_and_spill();
    if live.block.marks.stray {
        strays::freed(&live.block);
    }
    if live.block.marks.unpooled {
        remainders::note_unpooled(&live.block, -1);
    }
}
