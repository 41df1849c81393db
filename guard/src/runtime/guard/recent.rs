//! Guards in the order of their latest steps, which decides whose the time between steps is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::live::LiveGuard;
use crate::model::GuardId;

/// Counts up as guards are added.
type Turn = u64;

#[derive(Default)]
pub(crate) struct Recent {
    /// There is mostly one guard, which then needs no table.
    last: Option<Arc<LiveGuard>>,
    earlier: BTreeMap<Turn, Arc<LiveGuard>>,
    turns: FxHashMap<GuardId, Turn>,
    /// A guard that ends on another thread stays among the earlier ones until there are this many.
    most: usize,
}

impl Recent {
    pub const fn new() -> Self {
        Self {
            last: None,
            earlier: BTreeMap::new(),
            turns: FxHashMap::with_hasher(FxBuildHasher),
            most: 0,
        }
    }

    /// The running guard that was added last.
    #[inline(never)]
    pub fn latest(&self) -> Option<&Arc<LiveGuard>> {
        let mut guards = self.last.iter().chain(self.earlier.values().rev());
        guards.find(|guard| !guard.has_ended.load(Relaxed))
    }

    pub fn push(&mut self, guard: Arc<LiveGuard>) {
        self.remove(guard.id);
        let Some(earlier) = self.last.replace(guard) else {
            return;
        };
        if self.earlier.len() > self.most {
            self.earlier.retain(|_, it| !it.has_ended.load(Relaxed));
            self.turns.retain(|_, turn| self.earlier.contains_key(turn));
            self.most = 2 * self.earlier.len();
        }
        let turn = self
            .earlier
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.turns.insert(earlier.id, turn);
        self.earlier.insert(turn, earlier);
    }

    #[inline]
    pub fn remove(&mut self, guard: GuardId) {
        if self.last.take_if(|last| last.id == guard).is_none() && !self.turns.is_empty() {
            (self.turns.remove(&guard)).map(|turn| self.earlier.remove(&turn));
        }
    }

    /// Takes over the guards of a set that began later.
    pub fn append(&mut self, later: &mut Self) {
        let Self { last, earlier, .. } = std::mem::take(later);
        (earlier.into_values().chain(last)).for_each(|guard| self.push(guard));
    }
}
