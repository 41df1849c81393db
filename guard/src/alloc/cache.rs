//! A cache that keeps each buffer for the call site or key that asked for it.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::Location;
use std::sync::{Arc, Mutex};

use slab::Slab;

use super::raw::{LARGEST, Loan, Owner, RawBuffer, Request, Sealed, lock};
use super::reuse::Reuse;
use super::{Allocator, Backend, Error, Level};
use crate::model::Size;
use crate::sources::allocators;

/// A regrown buffer is larger than the request by one part in this many.
const HEADROOM: u64 = 4;

/// Keeps each dropped buffer for the next request from the same call site, or with the same key.
///
/// A request reuses a buffer that is large enough, whatever its element type was. Otherwise the
/// buffer is replaced by one a quarter larger than the request. A buffer that is still live is
/// never handed out: its key gets another. Contents do not carry over.
///
/// ```
/// use gpu_guard::alloc::{Allocator, Cache, Host};
///
/// let cache = Cache::new(Host::new())?;
/// for batch in [64, 64, 17] {
///     let _hidden = cache.alloc::<f32>(batch * 1024)?;
///     let _mask = cache.keyed("mask").alloc_zeros::<u8>(batch)?;
/// }
/// assert_eq!(cache.stats().misses, 2);
/// # Ok::<(), gpu_guard::alloc::Error>(())
/// ```
#[derive(Clone)]
pub struct Cache<B: Backend> {
    shared: Arc<Shared<B>>,
    key: Option<u64>,
}

/// A cache's statistics.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheStats {
    /// Requests that reused a buffer.
    pub hits: u64,
    /// Requests that did not.
    pub misses: u64,
    /// The misses that replaced a buffer that was too small.
    pub regrown: u64,
    /// The bytes of the cache's buffers, live or idle.
    pub held: Level,
}

/// Keys that hash alike share their idle buffers, which is harmless.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Site(&'static Location<'static>),
    Hash(u64),
}

struct Shared<B: Backend> {
    inner: Box<dyn Allocator<Backend = B>>,
    reuse: Reuse,
    hasher: RandomState,
    /// Never held across a call to `inner`, or while a block is dropped.
    state: Mutex<State<B>>,
}

struct State<B: Backend> {
    entries: Slab<Entry<B>>,
    /// Each key's idle entries, oldest first: a fixed order gives each step the same buffers.
    idle: HashMap<Key, Vec<usize>>,
    captured: Vec<usize>,
    serial: u64,
    stats: CacheStats,
}

struct Entry<B: Backend> {
    key: Key,
    serial: u64,
    block: RawBuffer<B>,
}

impl<B: Backend> State<B> {
    fn hit(&mut self, key: Key, request: Request) -> Option<Loan> {
        let idle = self.idle.get_mut(&key)?;
        let fits = |&id: &usize| self.entries[id].block.loan.bytes >= request.bytes;
        let id = idle.remove(idle.iter().position(fits)?);
        self.stats.hits += 1;
        Some(Loan::new(request, self.entries[id].block.loan.address, id))
    }

    fn insert(&mut self, key: Key, block: RawBuffer<B>) -> usize {
        self.stats.held.raise(block.loan.bytes);
        self.serial += 1;
        let serial = self.serial;
        self.entries.insert(Entry { key, serial, block })
    }

    fn remove(&mut self, id: usize) -> RawBuffer<B> {
        let block = self.entries.remove(id).block;
        self.stats.held.lower(block.loan.bytes);
        block
    }

    fn shelve(&mut self, id: usize) {
        let Entry { key, serial, .. } = self.entries[id];
        let idle = self.idle.entry(key).or_default();
        let index = idle.partition_point(|&other| self.entries[other].serial < serial);
        idle.insert(index, id);
    }
}

impl<B: Backend> Shared<B> {
    fn with_state<R>(&self, work: impl FnOnce(&mut State<B>) -> R) -> R {
        allocators::unseen(|| work(&mut lock(&self.state)))
    }

    /// A fresh block for `key`, in place of an idle one that is too small.
    fn miss(&self, key: Key, request: Request) -> Result<RawBuffer<B>, Error> {
        self.inner
            .backend()
            .check_not_capturing("add a buffer to a cache")?;
        let outgrown = self.with_state(|state| {
            state.stats.misses += 1;
            let id = state.idle.get_mut(&key)?.pop()?;
            state.stats.regrown += 1;
            Some(state.remove(id))
        });
        let bytes = match outgrown {
            Some(_) => (request.bytes + request.bytes / HEADROOM).min(LARGEST),
            None => request.bytes,
        };
        drop(outgrown);
        self.take_below(request, bytes)
    }

    /// A block of `bytes`, or, once the idle buffers have made way, of the request's size.
    fn take_below(&self, request: Request, bytes: u64) -> Result<RawBuffer<B>, Error> {
        match self.inner.take_block(Request { bytes, ..request }) {
            Err(error) if error.is_out_of_memory() => {
                self.clear();
                self.inner.take_block(request)
            }
            other => other,
        }
    }

    fn clear(&self) -> Size {
        let idle: Vec<RawBuffer<B>> = self.with_state(|state| {
            let ids = std::mem::take(&mut state.idle).into_values().flatten();
            ids.map(|id| state.remove(id)).collect()
        });
        idle.iter().map(|block| Size::bytes(block.loan.bytes)).sum()
    }
}

impl<B: Backend> Cache<B> {
    /// An empty cache that takes its buffers from `inner`, and keys them by call site.
    pub fn new(inner: impl Allocator<Backend = B> + 'static) -> Result<Self, Error> {
        inner.backend().check_reuse()?;
        let shared = Arc::new(Shared {
            reuse: inner.reuse()?,
            inner: Box::new(inner),
            hasher: RandomState::new(),
            state: Mutex::new(State {
                entries: Slab::new(),
                idle: HashMap::new(),
                captured: Vec::new(),
                serial: 0,
                stats: CacheStats::default(),
            }),
        });
        Ok(Self { shared, key: None })
    }

    /// The same cache, with `key` in place of the call site.
    ///
    /// Leave sizes out of the key: each new size would miss, and keep another buffer.
    #[must_use]
    pub fn keyed(&self, key: impl Hash) -> Self {
        Self {
            shared: self.shared.clone(),
            key: Some(self.shared.hasher.hash_one(key)),
        }
    }

    /// Frees the idle buffers of every key, and returns their size. It frees nothing while the
    /// stream is being captured.
    pub fn trim(&self) -> Size {
        if self.backend().capturing() {
            return Size::ZERO;
        }
        self.shared.clear()
    }

    /// The statistics of the whole cache.
    pub fn stats(&self) -> CacheStats {
        self.shared.with_state(|state| state.stats.clone())
    }

    /// Makes the buffers that were kept for CUDA graphs idle again.
    ///
    /// # Safety
    /// No graph that was captured with those buffers may be running, or be launched again.
    pub unsafe fn release_captured(&self) {
        self.shared.with_state(|state| {
            for id in std::mem::take(&mut state.captured) {
                state.shelve(id);
            }
        });
    }
}

impl<B: Backend> Sealed for Cache<B> {}

/// The cache tells the guard nothing. Its buffers count where they came from, idle or not, so a
/// cache that keeps gaining keys shows as growth.
impl<B: Backend> Allocator for Cache<B> {
    type Backend = B;

    fn backend(&self) -> &B {
        self.shared.inner.backend()
    }

    fn take_block(&self, request: Request) -> Result<RawBuffer<B>, Error> {
        let cache = &self.shared;
        if cache.reuse.is_off() {
            cache.with_state(|state| state.stats.misses += 1);
            return cache.inner.take_block(request);
        }
        // A pool above keeps its own regions, under its own cap.
        if request.region {
            return cache.take_below(request, request.bytes);
        }
        let key = self.key.map_or(Key::Site(request.site), Key::Hash);
        if let Some(loan) = cache.with_state(|state| state.hit(key, request)) {
            let (mut block, reuse) = (RawBuffer::new(loan, cache.clone()), &cache.reuse);
            reuse.prepare(self.backend(), &mut block.loan, || true)?;
            return Ok(block);
        }
        let fresh = cache.miss(key, request)?;
        let (address, zeroed) = (fresh.loan.address, fresh.zeroed);
        let id = cache.with_state(|state| state.insert(key, fresh));
        let mut block = RawBuffer::new(Loan::new(request, address, id), cache.clone());
        block.zeroed = zeroed;
        Ok(block)
    }

    fn reuse(&self) -> Result<Reuse, Error> {
        Ok(self.shared.reuse.clone())
    }
}

impl<B: Backend> Owner<B> for Shared<B> {
    fn backend(&self) -> &B {
        self.inner.backend()
    }

    fn give(&self, loan: Loan) {
        self.with_state(|state| match loan.captured {
            true => state.captured.push(loan.token),
            false => state.shelve(loan.token),
        });
    }
}

impl<B: Backend> Drop for Shared<B> {
    /// A pool below must keep for graphs what the cache was keeping.
    fn drop(&mut self) {
        self.with_state(|state| {
            for &id in &state.captured {
                state.entries[id].block.loan.captured = true;
            }
        });
    }
}

impl<B: Backend> fmt::Debug for Cache<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.stats()).finish()
    }
}
