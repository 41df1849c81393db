//! A pool that carves blocks from large regions. This file is the path of a hit.

mod arena;
mod builder;
mod classes;
mod forecast;
mod plan;
mod regions;
mod state;
mod stats;

use std::fmt;
use std::sync::Arc;

pub use self::builder::PoolBuilder;
use self::regions::{Release, Shared};
use self::state::rounded;
pub use self::stats::{Level, PoolStats};
use super::raw::{Loan, Owner, RawBuffer, Request, Sealed, lock};
use super::reuse::Reuse;
use super::{Allocator, Backend, Error};
use crate::model::Size;
use crate::sources::allocators;

/// Carves buffers from large regions, and takes them back without a call to the driver.
///
/// A guard exempts hits from its allocation check, and still sees lent bytes grow. The regions are
/// freed when the pool, its clones and all its buffers are gone.
///
/// ```
/// use gpu_guard::Size;
/// use gpu_guard::alloc::{Allocator, Host, Pool};
///
/// let pool = Pool::builder(Host::new())
///     .preallocate(Size::mib(8))
///     .cap(Size::mib(64))
///     .build()?;
/// for _ in 0..100 {
///     let _hidden = pool.alloc::<f32>(1 << 20)?;
/// }
/// assert_eq!(pool.stats().driver_calls, 1);
/// # Ok::<(), gpu_guard::alloc::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool<B: Backend>(Arc<Shared<B>>);

impl<B: Backend> Shared<B> {
    /// With reuse off, the allocator below reports the block, and it must count once.
    #[inline]
    fn reports(&self, loan: Loan) -> bool {
        !loan.region && !self.reuse.is_off()
    }

    /// What `take_block` does when it is not a plain hit.
    #[cold]
    fn lend_slowly(&self, request: Request) -> Result<Loan, Error> {
        let hit = self.with_state(|state| state.carve(request));
        let mut loan = hit.map_or_else(|| self.miss(request), Ok)?;
        let was_lent = move || self.with_state(|state| state.note_lent(loan));
        let prepared = self.reuse.prepare(&self.backend, &mut loan, was_lent);
        prepared.inspect_err(|_| self.take_back(loan))?;
        Ok(loan)
    }

    #[cold]
    fn take_back(&self, loan: Loan) {
        // To a guard too, a block that a graph may use is still lent.
        if loan.captured {
            return self.with_state(|state| state.captured.push(loan));
        }
        if self.reuse.is_off() {
            return self.free_whole(loan);
        }
        self.report_end(loan);
        self.with_state(|state| state.restore(loan));
    }

    fn take_captured(&self) -> Vec<Loan> {
        self.with_state(|state| std::mem::take(&mut state.captured))
    }

    #[inline(always)]
    fn report_end(&self, loan: Loan) {
        if self.reports(loan) {
            allocators::freeing(self.place, loan.address);
        }
    }
}

impl<B: Backend> Owner<B> for Shared<B> {
    fn backend(&self) -> &B {
        &self.backend
    }

    fn give(&self, loan: Loan) {
        if loan.captured || self.reuse.is_off() {
            return self.take_back(loan);
        }
        self.report_end(loan);
        self.state.lock().restore(loan);
    }
}

impl<B: Backend> Pool<B> {
    /// The pool's statistics, and the device's.
    pub fn stats(&self) -> PoolStats {
        let device = self.0.backend.device_memory().ok();
        self.0.with_state(|state| {
            let mut stats = state.stats.clone();
            for loan in &state.captured {
                stats.requested.lower(loan.bytes);
                stats.captured += Size::bytes(rounded(loan.bytes));
            }
            PoolStats {
                largest_free: Size::bytes(state.arena.largest_free()),
                regions: state.regions.len() + state.whole.len(),
                device,
                ..stats
            }
        })
    }

    /// Frees the regions that hold no buffer, and returns their size. It waits for the stream. It
    /// frees nothing in a pool that may not grow, or while the stream is being captured.
    pub fn trim(&self) -> Size {
        if !self.0.allow_growth || self.0.backend.capturing() {
            return Size::ZERO;
        }
        let _resizing = lock(&self.0.resizing);
        Size::bytes(self.0.release_idle(Release::All))
    }

    /// Makes the blocks that were kept for CUDA graphs free again.
    ///
    /// # Safety
    /// No graph that was captured with those blocks may be running, or be launched again.
    pub unsafe fn release_captured(&self) {
        for mut loan in self.0.take_captured() {
            loan.captured = false;
            self.0.take_back(loan);
        }
    }
}

impl<B: Backend> Sealed for Pool<B> {}

impl<B: Backend> Allocator for Pool<B> {
    type Backend = B;

    fn backend(&self) -> &B {
        &self.0.backend
    }

    #[inline(always)]
    fn take_block(&self, request: Request) -> Result<RawBuffer<B>, Error> {
        let pool = &self.0;
        let mut state = pool.state.lock();
        state.stats.calls += 1;
        let hit = pool.reuse.is_plain().then(|| state.carve(request));
        drop(state);
        let loan = hit
            .flatten()
            .map_or_else(|| pool.lend_slowly(request), Ok)?;
        if pool.reports(loan) {
            allocators::lent(pool.place, loan.address, request.size());
        }
        Ok(RawBuffer::new(loan, pool.clone()))
    }

    fn reuse(&self) -> Result<Reuse, Error> {
        Ok(self.0.reuse.clone())
    }
}

impl<B: Backend> Drop for Shared<B> {
    /// A pool or cache below must keep for graphs what this pool was keeping.
    fn drop(&mut self) {
        for loan in self.take_captured() {
            self.report_end(loan);
            self.with_state(|state| {
                let regions = state.regions.iter_mut().map(|region| &mut region.block);
                for block in regions.chain(state.whole.iter_mut().map(|(_, block)| block)) {
                    block.loan.captured |= block.loan.contains(loan.address);
                }
            });
        }
    }
}

impl<B: Backend> fmt::Debug for Pool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.stats()).finish()
    }
}
