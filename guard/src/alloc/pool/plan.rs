//! Precaching: a dry run on a copy of the arena finds the one region that a sequence needs.

use std::collections::HashMap;

use super::arena::Arena;
use super::forecast::{Event, forecast};
use super::{Pool, rounded};
use crate::alloc::raw::{ALIGNMENT, LARGEST, PAGE, Request};
use crate::alloc::{Backend, Error};
use crate::{Size, WarmUp, tap};

/// An arena whose newest region is as large as can be.
struct DryRun {
    arena: Arena,
    /// How much of that region was needed.
    extent: u64,
}

impl DryRun {
    fn new(mut arena: Arena) -> Self {
        arena.add_region(0, LARGEST - LARGEST % ALIGNMENT);
        Self { arena, extent: 0 }
    }

    fn take(&mut self, size: Size) -> Result<u32, Error> {
        let taken = Some(size.get())
            .filter(|&bytes| bytes <= LARGEST)
            .and_then(|bytes| self.arena.take(rounded(bytes)))
            .ok_or_else(|| {
                let reason = "with the sizes before it, it overflows the address space";
                Error::invalid("size to precache", size, reason)
            })?;
        self.extent = self.extent.max(self.arena.extent_of_newest());
        Ok(taken.id)
    }

    fn replay(&mut self, events: impl Iterator<Item = Event>) -> Result<(), Error> {
        let mut live = HashMap::new();
        for event in events {
            match event {
                Event::Take { block, size } => drop(live.insert(block, self.take(size)?)),
                Event::Give { block } => live
                    .remove(&block)
                    .into_iter()
                    .for_each(|id| self.arena.give(id)),
            }
        }
        Ok(())
    }
}

impl<B: Backend> Pool<B> {
    /// Makes room for buffers of all these sizes at once, beside those that are live now. Returns
    /// the size of the region that it added.
    #[track_caller]
    pub fn precache(&self, sizes: impl IntoIterator<Item = Size>) -> Result<Size, Error> {
        let sizes: Vec<Size> = sizes.into_iter().filter(|&s| s != Size::ZERO).collect();
        self.make_room(|run| sizes.iter().try_for_each(|&size| run.take(size).map(drop)))
    }

    /// Makes room for the steps that a guard recorded, beside the buffers that are live now, so that
    /// steps like them never miss. Returns the size of the region that it added.
    ///
    /// The size is exact if each step frees what it takes. If blocks pass from step to step, it comes
    /// from a simulation of further steps, with room for those blocks once more.
    ///
    /// It uses what pools lent on this device during the record, or, if they lent nothing, all that
    /// was allocated there. With the guard off, the record is empty and nothing is added.
    #[track_caller]
    pub fn precache_warm_up(&self, warm_up: &WarmUp) -> Result<Size, Error> {
        if warm_up.truncated {
            return Err(Error::Unsupported {
                reason: "the warm-up was too long to be recorded in full; \
                         shorten it, or size the pool with `preallocate`",
            });
        }
        self.make_room(|run| {
            let (events, carried) = forecast(&warm_up.demands, self.0.place);
            run.replay(events)?;
            if run.extent != 0 {
                // Where blocks outlive their step the forecast is a guess, and this covers its error.
                run.extent = run.extent.saturating_add(carried.get()).min(LARGEST);
            }
            Ok(())
        })
    }

    #[track_caller]
    fn make_room(
        &self,
        plan: impl FnOnce(&mut DryRun) -> Result<(), Error>,
    ) -> Result<Size, Error> {
        let extent = tap::unseen(|| {
            let mut run = DryRun::new(self.0.with_state(|state| state.arena.clone()));
            plan(&mut run).map(|()| run.extent)
        })?;
        // The driver would round it up anyway.
        self.0
            .reserve(Request::new(extent), extent.next_multiple_of(PAGE))
    }
}
