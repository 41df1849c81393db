//! The live blocks, and which guards count each.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Address, Block, Claim, Epoch, GuardId, Judge, Marks, StackId, StepId};
use crate::{Place, Size};

/// A handle on a guard: behind a lock in a live program, plain in a replay.
pub(crate) trait Seat: Clone {
    fn id(&self) -> GuardId;

    /// The epoch that its first step began.
    fn epoch(&self) -> Epoch;

    /// Calls `visit` with the guard's judge, unless the guard has ended, and with the guards that
    /// took over its warm-up.
    fn visit<R>(&self, visit: impl FnOnce(Option<&mut Judge>, &[Self]) -> R) -> R;
}

#[derive(Debug)]
pub(crate) struct Entry<S> {
    pub block: Block,
    pub claims: SmallVec<[(S, Claim); 1]>,
    /// Its number in the trace, if it is in one.
    pub number: Option<std::num::NonZeroU64>,
}

impl<S: Seat> Entry<S> {
    #[inline]
    pub fn new(block: Block) -> Self {
        Self {
            block,
            claims: SmallVec::new(),
            number: None,
        }
    }

    /// A block from before every guard, of which nothing else is known.
    pub fn from_before(place: Place, size: Size) -> Self {
        Self::new(Block {
            place,
            size,
            stack: StackId::NONE,
            marks: Marks::default(),
            epoch: Epoch(0),
        })
    }

    /// Tells every guard concerned that the block was freed. `during` are the steps that the
    /// freeing thread's allocations would belong to.
    #[inline]
    pub fn release<'a>(&self, during: impl Iterator<Item = (&'a S, StepId)> + Clone)
    where
        S: 'a,
    {
        let mut steps = during.clone();
        // Most blocks are freed in the step that made them, with no other guard concerned.
        if let ([(seat, claim)], Some((open, step)), None) =
            (&self.claims[..], steps.next(), steps.next())
            && seat.id() == open.id()
            && seat.visit(|judge, heirs| {
                let judge = judge.filter(|_| heirs.is_empty());
                judge
                    .map(|judge| judge.free(&self.block, *claim, Some(step)))
                    .is_some()
            })
        {
            return;
        }
        self.release_to_all(&during.collect::<SmallVec<[_; 2]>>());
    }

    #[inline(never)]
    fn release_to_all(&self, during: &[(&S, StepId)]) {
        let step_of = |seat: &S| {
            let mut steps = during.iter();
            steps
                .find(|(open, _)| open.id() == seat.id())
                .map(|&(_, step)| step)
        };
        let mut told = SmallVec::<[GuardId; 4]>::new();
        for (seat, claim) in &self.claims {
            told.push(seat.id());
            let heirs = seat.visit(|judge, heirs| {
                if let Some(judge) = judge {
                    judge.free(&self.block, *claim, step_of(seat));
                }
                heirs.to_vec()
            });
            for heir in heirs {
                heir.visit(|judge, _| {
                    if let Some(judge) = judge.filter(|judge| judge.inherited(*claim)) {
                        judge.free(&self.block, *claim, step_of(&heir));
                        told.push(heir.id());
                    }
                });
            }
        }
        for (seat, step) in during {
            let from_before = self.block.epoch < seat.epoch() && !self.block.marks.allowed;
            if from_before && !told.contains(&seat.id()) {
                seat.visit(|judge, _| judge.map(|judge| judge.offset(&self.block, *step)));
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ledger<S> {
    /// Boxed, since an entry is moved several times on its way in and out.
    entries: FxHashMap<Address, Box<Entry<S>>>,
}

impl<S> Ledger<S> {
    pub const fn new() -> Self {
        Self {
            entries: FxHashMap::with_hasher(rustc_hash::FxBuildHasher),
        }
    }

    /// Returns the entry that had the address. Its free went unseen, as when a context is
    /// destroyed, so the caller releases it now.
    #[inline]
    pub fn insert(&mut self, address: Address, entry: Box<Entry<S>>) -> Option<Box<Entry<S>>> {
        self.entries.insert(address, entry)
    }

    #[inline]
    pub fn remove(&mut self, address: Address) -> Option<Box<Entry<S>>> {
        self.entries.remove(&address)
    }

    pub fn blocks(&self) -> impl Iterator<Item = (Address, &Block)> {
        self.entries
            .iter()
            .map(|(&address, entry)| (address, &entry.block))
    }
}
