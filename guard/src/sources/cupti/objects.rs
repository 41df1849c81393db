//! What each context owns. Destroying one ends its blocks, streams, events and modules without a call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::model::Layer;
use crate::runtime::ledger::blocks::DRIVER;
use crate::runtime::ledger::events;
use crate::sys::cuda::Handle;
use crate::sys::lock::{Lock, Tracking};

pub(super) struct Owners {
    /// The context and the layer of each address.
    all: Lock<FxHashMap<u64, (usize, Layer)>>,
    events_made: AtomicU64,
    events_live: AtomicU64,
    fewest_live: AtomicU64,
}

impl Owners {
    pub const fn new() -> Self {
        Self {
            all: Lock::new(FxHashMap::with_hasher(FxBuildHasher)),
            events_made: AtomicU64::new(0),
            events_live: AtomicU64::new(0),
            fewest_live: AtomicU64::new(0),
        }
    }

    pub fn add(&self, address: u64, context: Handle, layer: Layer) {
        let stale = self.all.lock().insert(address, (context as usize, layer));
        stale.inspect(|&(_, layer)| self.note_end(layer));
        if layer == Layer::Events {
            self.events_made.fetch_add(1, Relaxed);
            self.events_live.fetch_add(1, Relaxed);
        }
    }

    pub fn remove(&self, address: u64) {
        let removed = self.all.lock().remove(&address);
        removed.inspect(|&(_, layer)| self.note_end(layer));
    }

    fn note_end(&self, layer: Layer) {
        if layer == Layer::Events {
            let before = self.events_live.fetch_sub(1, Relaxed);
            (self.fewest_live).fetch_min(before.saturating_sub(1), Relaxed);
        }
    }

    pub fn clear(&self) {
        self.all.lock().clear();
        self.events_live.store(0, Relaxed);
        self.fewest_live.store(0, Relaxed);
    }

    /// How many events have been made since this was last asked, and the fewest that have been live. The number that
    /// is live now would depend on where in the program's loop this is asked.
    pub fn take_events(&self) -> (u64, u64) {
        (
            self.events_made.swap(0, Relaxed),
            (self.fewest_live).swap(self.events_live.load(Relaxed), Relaxed),
        )
    }

    /// Tells the guards that the blocks and objects which `is_over` picks by context and layer were freed.
    #[cold]
    pub fn end(&self, is_over: impl Fn(Handle, Layer) -> bool) {
        let _untracked = Tracking::FreesOnly.limit();
        let over = |_: &u64, &mut (context, layer): &mut _| is_over(context as Handle, layer);
        let ended: Vec<_> = self.all.lock().extract_if(over).collect();
        for (address, (_, layer)) in ended {
            self.note_end(layer);
            events::freed(DRIVER.address(address));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_events_that_count_as_live_are_the_fewest_since_it_was_last_asked() {
        let owners = Owners::new();
        let add = |address| owners.add(address, std::ptr::null_mut(), Layer::Events);
        (1..=5).for_each(add);
        assert_eq!(owners.take_events(), (5, 0));
        (4..=5).for_each(|address| owners.remove(address));
        (6..=9).for_each(add);
        assert_eq!(owners.take_events(), (4, 3));
        assert_eq!(owners.take_events(), (0, 7));
    }
}
