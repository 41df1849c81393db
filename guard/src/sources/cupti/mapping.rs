//! Blocks from `cuMemCreate`, which live until they are both released and unmapped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::Size;
use crate::runtime::ledger::blocks::DRIVER;
use crate::runtime::ledger::events;
use crate::sys::cuda::Driver;
use crate::sys::lock::Lock;

type PhysicalHandle = u64;

/// The next alias. No pointer has this bit, and the addresses of textures and surfaces have the one above it.
static NEXT_ALIAS: AtomicU64 = AtomicU64::new(1 << 62);

/// What keeps a block alive under one handle.
struct References {
    count: u64,
    /// An array keeps a block alive but not its handle, whose value the driver gives to its next object. So arrays hold
    /// a block by this made-up handle, to which it moves once the real one has gone.
    alias: Option<PhysicalHandle>,
}

impl References {
    const ONE: Self = Self {
        count: 1,
        alias: None,
    };
}

pub(super) struct Mappings {
    /// A real handle counts its copies and its mappings. An alias counts its arrays, and the real handle as one more.
    references: Lock<BTreeMap<PhysicalHandle, References>>,
    /// The block and the length of each mapping that the watch has seen made.
    by_address: Lock<BTreeMap<u64, (PhysicalHandle, u64)>>,
    /// Each array with the alias of a block that it has mapped.
    in_arrays: Lock<BTreeSet<(u64, PhysicalHandle)>>,
}

impl Mappings {
    pub const fn new() -> Self {
        Self {
            references: Lock::new(BTreeMap::new()),
            by_address: Lock::new(BTreeMap::new()),
            in_arrays: Lock::new(BTreeSet::new()),
        }
    }

    #[cold]
    pub fn created(&self, handle: PhysicalHandle) {
        self.references.lock().insert(handle, References::ONE);
    }

    #[cold]
    pub fn retained(&self, handle: PhysicalHandle) {
        let mut references = self.references.lock();
        references.entry(handle).and_modify(|it| it.count += 1);
    }

    #[cold]
    pub fn mapped(&self, address: u64, length: u64, handle: PhysicalHandle) {
        self.retained(handle);
        self.by_address.lock().insert(address, (handle, length));
    }

    #[cold]
    pub fn array_holds(&self, array: u64, handle: PhysicalHandle) {
        if let Some(alias) = self.alias(handle) {
            let is_new = self.in_arrays.lock().insert((array, alias));
            is_new.then(|| self.retained(alias));
        }
    }

    /// `None` for a block that the watch has not seen made.
    fn alias(&self, handle: PhysicalHandle) -> Option<PhysicalHandle> {
        let mut references = self.references.lock();
        let alias = &mut references.get_mut(&handle)?.alias;
        let alias = *alias.get_or_insert_with(|| NEXT_ALIAS.fetch_add(1, Relaxed));
        references.entry(alias).or_insert(References::ONE);
        Some(alias)
    }

    /// The array is destroyed, or unmaps a part. Parts are not told apart, so either ends its hold on all its blocks.
    #[cold]
    pub fn array_lets_go(&self, array: u64) {
        let all = (array, 0)..=(array, PhysicalHandle::MAX);
        let held = Vec::from_iter(self.in_arrays.lock().extract_if(all, |_| true));
        held.into_iter().for_each(|it| self.releasing(it.1));
    }

    #[cold]
    pub fn releasing(&self, handle: PhysicalHandle) {
        let mut references = self.references.lock();
        let Some(References { count, alias }) = references.get_mut(&handle) else {
            return;
        };
        *count -= 1;
        let (0, alias) = (*count, *alias) else {
            return;
        };
        references.remove(&handle);
        drop(references);
        match alias {
            Some(alias) => {
                events::moved(DRIVER.address(handle), DRIVER.address(alias));
                self.releasing(alias);
            }
            None => _ = events::freed(DRIVER.address(handle)),
        }
    }

    /// No call gives the size of a block from before the watch, so the end of its mapping stands for
    /// its free. A mapping that the watch saw made never does: its block is known, is imported, or
    /// has only moved.
    #[cold]
    pub fn unmapping(&self, driver: &'static Driver, address: u64, length: u64) {
        let end = address.saturating_add(length);
        let gone: Vec<_> = (self.by_address.lock())
            .extract_if(address..end, |_, _| true)
            .collect();
        let old = |start: u64, end: u64| {
            let size = Size::bytes(end.checked_sub(start).filter(|&bytes| bytes > 0)?);
            let identify = || driver.ask(move |it| Some((it.block_at(start)?.0, size)));
            events::unknown_block(identify).map(events::freed_unknown)
        };
        let mut next = address;
        for (start, (handle, length)) in gone {
            old(next, start);
            self.releasing(handle);
            next = start.saturating_add(length);
        }
        old(next, end);
    }

    pub fn clear(&self) {
        self.references.lock().clear();
        self.by_address.lock().clear();
        self.in_arrays.lock().clear();
    }
}
