//! Records the calls that the backlog has listed, with tracking off.

use std::slice;
use std::sync::Arc;

use super::blocks::{DRIVER, Entry};
use super::counting::{count, free, insert};
use super::freeing::Freeing;
use crate::engine::BlockKey;
use crate::model::{Block, Marks, Place, Size, StackId, StepId};
use crate::runtime::guard::LiveGuard;
use crate::runtime::process;
use crate::runtime::thread::attribution::Judging;
use crate::session::{Claim, Event};

/// The position of an address among those of a turn. With it, recording a call takes no search.
#[derive(Clone, Copy)]
pub(super) struct Slot(pub u32);

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub address: u64,
    pub slot: Slot,
    /// `None` for a free.
    pub allocation: Option<Allocation>,
}

#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub size: Size,
    pub stack: StackId,
    /// Whether a kernel was launched since the allocation before it.
    pub has_launched: bool,
}

/// The step that judges a turn's calls, and where their blocks lie.
pub(super) struct Owner {
    pub guard: Arc<LiveGuard>,
    pub step: StepId,
    pub place: Place,
}

/// A block that the owner has counted in this turn, and that is in no table yet.
#[derive(Clone, Copy)]
struct Recent {
    address: u64,
    size: Size,
    key: BlockKey,
}

pub(super) struct Turn {
    /// The number of the latest turn that was asked for. They count from 1.
    pub number: u64,
    /// `None` between turns.
    pub owner: Option<Owner>,
    /// The calls that are to be recorded next.
    pub calls: Vec<Call>,
    /// The recent block at each slot.
    blocks: Vec<Option<Recent>>,
    /// A free that was under way when its turn ended. The freeing thread ends it.
    pub held: Option<Freeing<'static>>,
}

impl Turn {
    pub const fn new() -> Self {
        Self {
            number: 0,
            owner: None,
            calls: Vec::new(),
            blocks: Vec::new(),
            held: None,
        }
    }

    /// Tells the guard of the calls, which have used this many slots.
    pub fn record(&mut self, slots: usize) {
        let Some(owner) = &self.owner else { return };
        self.blocks.resize(slots, None);
        let mut calls = self.calls.iter();
        while let Some(call) = owner.record_plain(&mut calls, &mut self.blocks) {
            let recent = self.blocks[call.slot.0 as usize].take();
            recent.inspect(|&it| owner.add_to_table(it));
            owner.record_any(call);
        }
    }

    /// Puts the blocks that outlive the turn among the live blocks. That of a free which is under way is held
    /// apart, since the driver can give its address to another thread.
    pub fn end(&mut self, under_way: Option<Call>) {
        if let Some(owner) = self.owner.take() {
            (self.blocks.drain(..).flatten()).for_each(|it| owner.add_to_table(it));
        }
        if let Some(Call { address, .. }) = under_way {
            (self.held.insert(Freeing::NONE)).take(DRIVER.address(address));
        }
    }
}

impl Owner {
    fn judging(&self) -> Judging<'_> {
        let (guard, step, other) = (&self.guard, self.step, None);
        Judging { guard, step, other }
    }

    /// Records calls for as long as their blocks are recent and not exempt, and returns the first other.
    fn record_plain(
        &self,
        calls: &mut slice::Iter<Call>,
        blocks: &mut [Option<Recent>],
    ) -> Option<Call> {
        let mut feed = self.guard.feed();
        if !matches!(self.judging().exemption(&mut feed.state.steps), Some(None)) {
            return calls.next().copied();
        }
        let mut block = Block::new(self.place, Size::ZERO, StackId::NONE);
        for call @ &Call { address, slot, .. } in calls {
            let recent = &mut blocks[slot.0 as usize];
            match (call.allocation, *recent) {
                (Some(new), None) => {
                    (block.size, block.stack) = (new.size, new.stack);
                    feed.before_allocating(&block, || new.has_launched);
                    let (size, Some(session)) = (new.size, feed.state.cell.drain()) else {
                        return Some(*call);
                    };
                    let Some(key) = session.judge.new_key(self.step, &block) else {
                        return Some(*call);
                    };
                    session.apply(Event::Allocated(key, size, Marks::default(), None));
                    *recent = Some(Recent { address, size, key });
                }
                (None, Some(Recent { size, key, .. })) => {
                    let session = feed.state.cell.drain();
                    session.map(|it| it.apply(Event::Freed(key, size, self.step)));
                    *recent = None;
                }
                _ => return Some(*call),
            }
        }
        None
    }

    /// Records a call as if there were no backlog, through the table of live blocks.
    #[inline(never)]
    fn record_any(&self, call: Call) {
        let (address, judging) = (DRIVER.address(call.address), [self.judging()]);
        let Some(Allocation {
            size,
            stack,
            has_launched,
        }) = call.allocation
        else {
            address.remove().inspect(|it| free(it, &judging));
            return;
        };
        let mut entry = Entry::new(Block::new(self.place, size, stack), process::epoch());
        count(
            &mut entry,
            (call.address, None),
            true,
            || has_launched,
            &judging,
        );
        insert(address, entry);
    }

    fn add_to_table(&self, Recent { address, size, key }: Recent) {
        let mut entry = Entry::new(Block::new(self.place, size, key.stack), process::epoch());
        entry.add(&self.guard, Claim::Counted(key));
        insert(DRIVER.address(address), entry);
    }
}
