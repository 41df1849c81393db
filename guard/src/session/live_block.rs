//! A live block, and the guards that it concerns.

use std::num::NonZeroU64;

use smallvec::SmallVec;

use super::cell::{Claim, SessionHandle};
use super::event::Event;
use crate::engine::BlockKey;
use crate::model::{Block, Epoch, GuardId, StepId};

#[derive(Debug)]
pub(crate) struct LiveBlock<H> {
    pub block: Block,
    pub epoch: Epoch,
    pub claims: SmallVec<[(H, Claim); 1]>,
    /// Its number in the trace that is being recorded, if it is in one.
    pub number: Option<NonZeroU64>,
}

impl<H: SessionHandle> LiveBlock<H> {
    #[inline]
    pub fn new(block: Block, epoch: Epoch) -> Self {
        Self {
            block,
            epoch,
            claims: SmallVec::new(),
            number: None,
        }
    }

    /// Notes what a guard has made of it.
    #[inline(always)]
    pub fn add(&mut self, guard: &H, claim: Claim) {
        self.block.marks.allowed |= matches!(claim, Claim::Allowed(_));
        match self.claims.is_empty() {
            // `push` would pass it through memory, which stalls the processor.
            true => self.claims = SmallVec::from_buf([(guard.clone(), claim)]),
            false => self.claims.push((guard.clone(), claim)),
        }
    }

    /// The guards that count it.
    #[inline]
    pub fn counted_by(&self) -> impl Iterator<Item = (&H, BlockKey)> {
        self.claims.iter().filter_map(|(guard, claim)| match claim {
            Claim::Counted(key) => Some((guard, *key)),
            Claim::Allowed(_) => None,
        })
    }

    /// Tells every guard concerned that the block was freed. `during` are the steps that the
    /// freeing thread's allocations would belong to.
    #[inline(always)]
    pub fn free<'a>(&self, during: impl Iterator<Item = (&'a H, StepId)> + Clone)
    where
        H: 'a,
    {
        let block = &self.block;
        let freed = |guard: &H, key| {
            let step = during.clone().find(|(open, _)| open.id() == guard.id());
            Event::Freed(key, block.size, step.map_or(StepId::BETWEEN, |it| it.1))
        };
        let mut inheritors = SmallVec::<[GuardId; 2]>::new();
        for (guard, claim) in &self.claims {
            match *claim {
                Claim::Counted(key) => guard.with_cell(
                    #[inline(always)]
                    |cell| {
                        cell.log(
                            #[inline(always)]
                            || freed(guard, key),
                        );
                        for next in &cell.successors {
                            next.with_cell(|cell| {
                                if cell.has_inherited(key) {
                                    cell.log(|| freed(next, key));
                                    inheritors.push(next.id());
                                }
                            });
                        }
                    },
                ),
                Claim::Allowed(ref exemption) => {
                    guard.drained(|it| it.allowances.release(exemption, block.place, block.size));
                }
            }
        }
        let counts = |id| inheritors.contains(&id) || self.counted_by().any(|it| it.0.id() == id);
        for (guard, step) in during.clone() {
            if self.epoch < guard.epoch() && !block.marks.allowed && !counts(guard.id()) {
                guard.drained(|session| session.apply(Event::FreedOlder(step, block)));
            }
        }
    }
}
