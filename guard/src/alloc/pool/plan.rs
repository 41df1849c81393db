//! Precaching: a dry run on a copy of the arena finds the one region that a sequence needs.

use std::collections::{BTreeSet, HashMap};

use super::Pool;
use super::arena::Arena;
use super::forecast::{Event, forecast};
use super::regions::{Release, is_hopeless};
use super::state::rounded;
use crate::alloc::allocator::for_user;
use crate::alloc::raw::{ALIGNMENT, LARGEST, PAGE, Request, lock};
use crate::alloc::{Backend, Error};
use crate::model::{Size, WarmUp};
use crate::sources::allocators;

/// How much of a boundless new region `arena` needs for these events.
fn dry_run(mut arena: Arena, events: impl Iterator<Item = Event>) -> Result<u64, Error> {
    arena.add_region(0, LARGEST - LARGEST % ALIGNMENT);
    let (mut live, mut extent) = (HashMap::new(), 0);
    for Event { block, size } in events {
        if let Some(size) = size {
            let taken = (size.get() <= LARGEST).then(|| arena.take(rounded(size.get())));
            live.insert(block, taken.flatten().ok_or_else(|| overflow(size))?.id);
            extent = arena.extent_of_newest().max(extent);
        } else if let Some(id) = live.remove(&block) {
            arena.give(id);
        }
    }
    Ok(extent)
}

fn overflow(size: Size) -> Error {
    let reason = "with the sizes before it, it overflows the address space";
    Error::invalid("size to precache", size, reason)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A region with which `arena` can serve all of `sizes`, in any order. None of them is zero.
///
/// A request fails only once the other requests have left each free range too small for it. That
/// takes a known least number of bytes, so the region is sized for the others not to have that many.
fn room_in_any_order(arena: &Arena, sizes: &[Size]) -> Result<u64, Error> {
    let (mut total, mut unit, mut distinct) = (0, 0, BTreeSet::new());
    for &size in sizes {
        if size.get() > LARGEST || total + rounded(size.get()) > LARGEST {
            return Err(overflow(size));
        }
        let bytes = rounded(size.get());
        (total, unit) = (total + bytes, gcd(unit, bytes));
        distinct.insert(bytes);
    }
    let room_for = |bytes: u64| {
        let spare = arena.free_ranges().filter_map(|it| it.checked_sub(bytes));
        match spare.map(|spare| (spare / unit + 1) * unit).sum::<u64>() {
            to_block if to_block > total - bytes => 0,
            to_block => total - to_block,
        }
    };
    Ok(distinct.into_iter().map(room_for).max().unwrap_or(0))
}

impl<B: Backend> Pool<B> {
    /// Makes room for buffers of all these sizes at once, taken in any order, beside those that
    /// are live now. Returns the size of the region that it added.
    #[track_caller]
    pub fn precache(&self, sizes: impl IntoIterator<Item = Size>) -> Result<Size, Error> {
        let sizes: Vec<Size> = sizes.into_iter().filter(|&s| s != Size::ZERO).collect();
        self.make_room(|arena| room_in_any_order(&arena, &sizes))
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
        self.make_room(|arena| {
            let (events, carried) = forecast(&warm_up.demands, self.0.place);
            Ok(match dry_run(arena, events)? {
                0 => 0,
                // Where blocks outlive their step the forecast is a guess, and this covers its error.
                extent => extent.saturating_add(carried.get()).min(LARGEST),
            })
        })
    }

    /// Adds the region that `plan` asks for, given a copy of the arena.
    #[track_caller]
    fn make_room(&self, plan: impl Fn(Arena) -> Result<u64, Error>) -> Result<Size, Error> {
        let pool = &self.0;
        let _resizing = lock(&pool.resizing);
        let arena = pool.with_state(|state| state.arena.clone());
        let request = Request::new(allocators::unseen(|| plan(arena))?);
        // The driver would round it up anyway.
        let refusal = match pool.reserve(request, request.bytes.next_multiple_of(PAGE)) {
            Err(error) if error.is_out_of_memory() => error,
            other => return other,
        };

        // One region may fit in place of the idle ones.
        let (arena, busy, idle) = pool.with_state(|state| {
            let (mut arena, mut busy, mut idle) = (state.arena.clone(), 0, 0);
            for loan in state.regions.iter().map(|region| region.block.loan) {
                match arena.remove_if_idle(loan.address) {
                    true => idle += loan.bytes,
                    false => busy += loan.bytes,
                }
            }
            (arena, busy, idle)
        });
        let request = Request::new(allocators::unseen(|| plan(arena))?);
        let outcome = if idle == 0 || is_hopeless(&refusal, request.bytes) {
            Err(refusal)
        } else if request.bytes > pool.cap - busy {
            Err(pool.at_limit(request, pool.cap))
        } else {
            pool.check_not_capturing()?;
            // A pool that may not grow could not make up for a smaller one.
            let least = if pool.allow_growth { 0 } else { idle };
            pool.keeping_reservations(request, || {
                pool.release_idle(Release::All);
                pool.reserve(request, request.bytes.next_multiple_of(PAGE).max(least))
            })
        };
        outcome.map_err(|error| for_user(error, &pool.backend, request.size()))
    }
}
