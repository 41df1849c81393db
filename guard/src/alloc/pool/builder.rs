//! A pool's settings.

use std::sync::{Arc, Mutex};

use spin::mutex::SpinMutex;

use super::Pool;
use super::regions::Shared;
use super::state::State;
use crate::alloc::allocator::for_user;
use crate::alloc::amount::Limits;
use crate::alloc::buffer::Device;
use crate::alloc::raw::{ALIGNMENT, LARGEST, Request};
use crate::alloc::{Allocator, Amount, Backend, Error};
use crate::model::{Layer, Size};
use crate::sources::allocators;

/// The settings of a [`Pool`], from [`Pool::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder<A> {
    inner: A,
    limits: Limits,
    allow_growth: bool,
    memory_factor: Option<f64>,
}

impl<B: Backend> Pool<B> {
    /// A pool that starts empty and grows on demand.
    pub fn new(inner: impl Allocator<Backend = B> + 'static) -> Result<Self, Error> {
        Self::builder(inner).build()
    }

    /// Starts the settings of a pool that takes its regions from `inner`.
    pub fn builder<A: Allocator<Backend = B> + 'static>(inner: A) -> PoolBuilder<A> {
        PoolBuilder {
            inner,
            limits: Limits::default(),
            allow_growth: true,
            memory_factor: None,
        }
    }
}

impl<A: Allocator + 'static> PoolBuilder<A> {
    /// Takes one region of this size at once. A fraction is clipped to 0.95.
    pub fn preallocate(mut self, amount: impl Into<Amount>) -> Self {
        self.limits.start = Some(amount.into());
        self
    }

    /// The pool never holds more than this.
    pub fn cap(mut self, amount: impl Into<Amount>) -> Self {
        self.limits.cap = Some(amount.into());
        self
    }

    /// Whether a miss adds a region (the default) or is an error. A pool that may not grow has only
    /// what was preallocated or precached, and keeps it until it is dropped.
    pub fn allow_growth(mut self, allow: bool) -> Self {
        self.allow_growth = allow;
        self
    }

    /// Keeps the held bytes within `factor` times the peak in use, by releasing idle regions and
    /// adding smaller ones. It never refuses a request: fragmentation, the rounding of a region to
    /// 2 MiB, and memory that was preallocated or precached can take a pool beyond it.
    pub fn memory_factor(mut self, factor: f64) -> Self {
        self.memory_factor = Some(factor);
        self
    }

    /// Checks the settings and preallocates.
    #[track_caller]
    pub fn build(self) -> Result<Pool<A::Backend>, Error> {
        if let Some(factor) = self.memory_factor
            && !(factor >= 1.0 && factor.is_finite())
        {
            let reason = "it must be a finite number, and at least 1";
            return Err(Error::invalid("memory factor", factor, reason));
        }
        let backend = self.inner.backend().clone();
        backend.check_reuse()?;
        let (start, cap) = self.limits.resolve(&backend)?;
        let cap = cap.map_or(LARGEST, |cap| cap.get().min(LARGEST));
        let cap = cap - cap % ALIGNMENT;
        let place = backend.place().at(Layer::Lent);
        let pool = Pool(Arc::new(Shared {
            reuse: self.inner.reuse()?,
            inner: Box::new(self.inner),
            backend,
            place,
            cap,
            allow_growth: self.allow_growth,
            memory_factor: self.memory_factor,
            state: SpinMutex::new(allocators::unseen(State::new)),
            resizing: Mutex::new(()),
        }));
        allocators::announce(place);
        let start = start.get().min(cap).next_multiple_of(ALIGNMENT);
        // No other thread has the pool yet, so `resizing` is not needed.
        let reserved = pool.0.reserve(Request::new(start), start);
        reserved.map_err(|error| for_user(error, &pool.0.backend, Size::bytes(start)))?;
        Ok(pool)
    }
}
