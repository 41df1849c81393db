//! How a pool's regions come and go: growth, the cap, the memory factor and running out.

use std::sync::Mutex;
use std::time::Instant;

use spin::{Yield, mutex::SpinMutex};

use super::state::{Region, State, rounded, whole_pages};
use crate::alloc::raw::{Loan, PAGE, RawBuffer, Request, lock};
use crate::alloc::reuse::Reuse;
use crate::alloc::{Allocator, Backend, Error};
use crate::model::{Layer, Place, Size};
use crate::sources::allocators;

pub(super) struct Shared<B: Backend> {
    pub inner: Box<dyn Allocator<Backend = B>>,
    pub backend: B,
    pub place: Place,
    pub reuse: Reuse,
    pub cap: u64,
    pub allow_growth: bool,
    pub memory_factor: Option<f64>,
    /// Never held across a call to `inner` or to the guard, so waits are brief. Unlike a `Mutex`, it
    /// unlocks without an atomic exchange.
    pub state: SpinMutex<State<B>, Yield>,
    /// Held, before `state`, while regions come and go, so that threads that miss together cannot
    /// pass the cap. Hits and frees don't wait for it.
    pub resizing: Mutex<()>,
}

/// Which idle regions to release.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Release {
    All,
    Grown,
}

/// Whether `refusal` shows that `bytes` would not fit even if everything were freed.
pub(super) fn is_hopeless(refusal: &Error, bytes: u64) -> bool {
    match *refusal {
        Error::DeviceFull { memory, .. } => memory.is_some_and(|m| bytes > m.total.get()),
        Error::CapReached { cap, .. } => bytes > cap.get(),
        _ => false,
    }
}

impl<B: Backend> Shared<B> {
    /// Runs bookkeeping, whose own heap use is not the program's.
    #[inline]
    pub fn with_state<R>(&self, work: impl FnOnce(&mut State<B>) -> R) -> R {
        allocators::unseen(|| work(&mut self.state.lock()))
    }

    #[cold]
    pub fn miss(&self, request: Request) -> Result<Loan, Error> {
        let _resizing = lock(&self.resizing);
        // Another thread may have added a region meanwhile.
        if let Some(loan) = self.with_state(|state| state.carve(request)) {
            return Ok(loan);
        }
        self.with_state(|state| state.stats.misses += 1);
        if self.reuse.is_off() {
            return self.lend_whole(request);
        }
        match self.keeping_reservations(request, || self.grow(request)) {
            Ok(block) => Ok(self.with_state(|state| {
                state.add_region(block, false);
                state.carve(request).expect("the new region fits it")
            })),
            // Or another thread may have freed a block.
            Err(error) => self.with_state(|state| state.carve(request)).ok_or(error),
        }
    }

    /// Runs `attempt`. If it fails, the preallocated and precached regions that it released in vain
    /// are taken again. The caller holds `resizing`.
    pub fn keeping_reservations<R>(
        &self,
        request: Request,
        attempt: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let before = self.with_state(|state| state.reservations());
        attempt().inspect_err(|_| {
            let after = self.with_state(|state| state.reservations());
            let request = Request {
                guarded: false,
                ..request
            };
            for &(_, bytes) in before.iter().filter(|region| !after.contains(region)) {
                if let Ok(block) = self.take_region(request, bytes) {
                    self.with_state(|state| state.add_region(block, true));
                }
            }
        })
    }

    /// Adds a region ahead of need: of the request's size, or `preferred` if there is room for that.
    /// The caller holds `resizing`.
    pub fn reserve(&self, request: Request, preferred: u64) -> Result<Size, Error> {
        if request.bytes == 0 {
            return Ok(Size::ZERO);
        }
        if self.reuse.is_off() {
            // There are no regions, so it only counts towards the limit of a pool that may not grow.
            let taken = self.with_state(|state| state.reserved);
            let bytes = preferred.min(self.cap - taken);
            if bytes < request.bytes {
                return Err(self.cap_reached(request, taken, self.cap));
            }
            self.with_state(|state| state.reserved += bytes);
            return Ok(Size::ZERO);
        }
        let bytes = preferred.min(self.cap - self.with_state(|state| state.held()));
        if bytes < request.bytes {
            return Err(self.at_limit(request, self.cap));
        }
        let block = match self.take_region(request, bytes) {
            Err(error) if error.is_out_of_memory() && bytes > request.bytes => {
                self.take_region(request, request.bytes)
            }
            other => other,
        }?;
        let size = Size::bytes(block.loan.bytes);
        self.with_state(|state| state.add_region(block, true));
        Ok(size)
    }

    /// A region that fits the request: as large as planned, or as large as can be had.
    fn grow(&self, request: Request) -> Result<RawBuffer<B>, Error> {
        let need = rounded(request.bytes);
        if !self.allow_growth {
            return Err(self.at_limit(request, self.with_state(|state| state.held())));
        }
        let (held, in_use) = self.with_state(|s| (s.held(), s.stats.in_use.current.get()));
        if need > self.cap - in_use {
            return Err(self.cap_reached(request, in_use, self.cap));
        }
        self.check_not_capturing()?;
        if need > self.cap - held {
            self.release_idle(Release::All);
        }
        let mut bytes = self.plan_region(need);
        if bytes < need {
            return Err(self.at_limit(request, self.cap));
        }
        loop {
            let refusal = match self.take_region(request, bytes) {
                Err(error) if error.is_out_of_memory() => error,
                other => return other,
            };
            if is_hopeless(&refusal, need) {
                return Err(refusal);
            }
            if self.release_idle(Release::All) != 0 {
                continue;
            }
            if bytes == need {
                let held = self.with_state(|state| state.held());
                return Err(self.fragmented(request, held).unwrap_or(refusal));
            }
            bytes = whole_pages(bytes / 2).max(need);
        }
    }

    /// The size of the next region. It is below `need` if the cap leaves no room.
    fn plan_region(&self, need: u64) -> u64 {
        let least = need.next_multiple_of(PAGE);
        let wanted = |state: &mut State<B>| state.next_region().max(least);
        let within_factor = |state: &mut State<B>| {
            let in_use = state.stats.in_use;
            let peak = in_use.peak.get().max(in_use.current.get() + need);
            let bound = self.memory_factor.map(|f| (peak as f64 * f) as u64);
            whole_pages(bound.unwrap_or(u64::MAX).saturating_sub(state.held()))
        };
        if self.with_state(|state| within_factor(state) < least) {
            self.release_idle(Release::Grown);
        }
        self.with_state(|state| {
            let bytes = wanted(state).min(within_factor(state)).max(least);
            bytes.min(self.cap - state.held())
        })
    }

    /// Returns the bytes released. The caller holds `resizing`.
    pub fn release_idle(&self, which: Release) -> u64 {
        let idle: Vec<_> = self.with_state(|State { regions, arena, .. }| {
            let is_idle = |region: &mut Region<B>| {
                (which == Release::All || !region.reserved)
                    && arena.remove_if_idle(region.block.loan.address)
            };
            regions.extract_if(.., is_idle).collect()
        });
        let mut released = 0;
        for Region { block, .. } in idle {
            let bytes = block.loan.bytes;
            self.with_state(|state| state.stats.held.lower(bytes));
            self.timed(|| drop(block));
            released += bytes;
        }
        released
    }

    fn take_region(&self, request: Request, bytes: u64) -> Result<RawBuffer<B>, Error> {
        self.check_not_capturing()?;
        self.timed(|| {
            self.inner.take_block(Request {
                bytes,
                region: true,
                ..request
            })
        })
    }

    /// With reuse off: passes the request down, under the same limits.
    fn lend_whole(&self, request: Request) -> Result<Loan, Error> {
        let (held, limit) = self.with_state(|state| match self.allow_growth {
            true => (state.held(), self.cap),
            false => (state.held(), state.reserved),
        });
        if rounded(request.bytes) > limit - held {
            return Err(self.cap_reached(request, held, limit));
        }
        self.check_not_capturing()?;
        let block = self.timed(|| self.inner.take_block(request))?;
        Ok(self.with_state(|state| {
            let address = block.loan.address;
            let token = state.whole.insert(block);
            state.stats.held.raise(rounded(request.bytes));
            state.lend(request, address, token)
        }))
    }

    #[cold]
    pub fn free_whole(&self, loan: Loan) {
        let block = self.with_state(|state| state.whole.remove(loan.token));
        self.timed(|| drop(block));
        self.with_state(|state| {
            state.stats.requested.lower(loan.bytes);
            state.stats.in_use.lower(rounded(loan.bytes));
            state.stats.held.lower(rounded(loan.bytes));
        });
    }

    fn timed<R>(&self, call: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = call();
        let time = start.elapsed();
        self.with_state(|state| {
            state.stats.driver_calls += 1;
            state.stats.driver_time += time;
        });
        result
    }

    pub fn check_not_capturing(&self) -> Result<(), Error> {
        self.backend.check_not_capturing("add memory to a pool")
    }

    fn cap_reached(&self, request: Request, in_use: u64, limit: u64) -> Error {
        Error::CapReached {
            place: self.place.at(Layer::Held),
            requested: request.size(),
            in_use: Size::bytes(in_use),
            cap: Size::bytes(limit),
        }
    }

    /// `Fragmented`, if the request would fit were the free bytes below `limit` in one piece.
    fn fragmented(&self, request: Request, limit: u64) -> Option<Error> {
        self.with_state(|state| {
            let free = limit.saturating_sub(state.stats.in_use.current.get());
            let room = limit.saturating_sub(state.held());
            (free >= rounded(request.bytes)).then(|| Error::Fragmented {
                place: self.place.at(Layer::Held),
                requested: request.size(),
                free: Size::bytes(free),
                largest: Size::bytes(state.arena.largest_free().max(room)),
            })
        })
    }

    pub fn at_limit(&self, request: Request, limit: u64) -> Error {
        self.fragmented(request, limit).unwrap_or_else(|| {
            let in_use = self.with_state(|state| state.stats.in_use.current.get());
            self.cap_reached(request, in_use, limit)
        })
    }
}
