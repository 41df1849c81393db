//! The process's live guards, and those among them that judge other threads than their steps' own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::live::LiveGuard;
use super::steps::OpenSteps;
use crate::model::{GuardId, Reach, StepId, Threads};
use crate::runtime::process::Key;
use crate::sys::lock::Lock;

type Guards = BTreeMap<GuardId, Arc<LiveGuard>>;

struct List {
    all: Guards,
    /// The thread that started each.
    homes: BTreeSet<(Option<Key>, GuardId)>,
    /// Those that may be in a step that judges other threads. A step puts its guard here. It stays until
    /// a search finds it idle, so that neither a step nor a search costs more for there being many guards.
    reaching: Guards,
    /// Those that have left `reaching`, and may judge other threads between their steps.
    idle: Guards,
}

static LIST: Lock<List> = Lock::new(List {
    all: Guards::new(),
    homes: BTreeSet::new(),
    reaching: Guards::new(),
    idle: Guards::new(),
});

/// While these are zero, an allocation need not lock the list. They have their cache lines to themselves.
#[repr(align(128))]
struct Counts {
    reaching_or_idle: AtomicUsize,
    judging_all_threads: AtomicUsize,
}

static COUNTS: Counts = Counts {
    reaching_or_idle: AtomicUsize::new(0),
    judging_all_threads: AtomicUsize::new(0),
};

impl List {
    fn publish_count(&self) {
        let count = self.reaching.len() + self.idle.len();
        if COUNTS.reaching_or_idle.load(Relaxed) != count {
            COUNTS.reaching_or_idle.store(count, Relaxed);
        }
    }
}

pub(crate) fn add(guard: &Arc<LiveGuard>) {
    let mut list = LIST.lock();
    list.all.insert(guard.id, guard.clone());
    list.homes.insert((guard.home, guard.id));
    if guard.settings.threads == Threads::All {
        COUNTS.judging_all_threads.fetch_add(1, Relaxed);
    }
}

pub(crate) fn remove(guard: &LiveGuard) {
    let mut list = LIST.lock();
    list.all.remove(&guard.id);
    list.homes.remove(&(guard.home, guard.id));
    list.reaching.remove(&guard.id);
    list.idle.remove(&guard.id);
    list.publish_count();
    if guard.settings.threads == Threads::All {
        COUNTS.judging_all_threads.fetch_sub(1, Relaxed);
    }
}

/// Call this, without the guard's lock, when a step has set its `is_reaching`.
#[cold]
pub(crate) fn add_reaching(guard: GuardId) {
    let list = &mut *LIST.lock();
    (list.reaching).extend(list.all.get(&guard).map(|it| (guard, it.clone())));
    list.publish_count();
}

/// Whether any guard may judge a thread from outside. Few judge one that is in a step of its own.
#[inline]
pub(crate) fn may_reach(is_in_step: bool) -> bool {
    match is_in_step {
        true => COUNTS.judging_all_threads.load(Relaxed) > 0,
        false => COUNTS.reaching_or_idle.load(Relaxed) > 0,
    }
}

/// Oldest first.
pub(crate) fn all() -> Vec<Arc<LiveGuard>> {
    LIST.lock().all.values().cloned().collect()
}

/// Visits every guard, oldest first, with the list locked.
pub(crate) fn for_each(visit: impl FnMut(&Arc<LiveGuard>)) {
    LIST.lock().all.values().for_each(visit);
}

/// Whether another thread than this guard's has started one.
pub(crate) fn has_neighbour(guard: &LiveGuard) -> bool {
    let homes = &LIST.lock().homes;
    let mut extremes = homes.first().into_iter().chain(homes.last());
    extremes.any(|&(home, _)| home != guard.home)
}

/// Visits the guards that may be in a step that judges other threads, and moves the idle ones aside.
pub(crate) fn sweep_reaching(mut visit: impl FnMut(&Arc<LiveGuard>, &OpenSteps)) {
    let list = &mut *LIST.lock();
    list.reaching.retain(|&id, guard| {
        let mut state = guard.state.lock();
        visit(guard, &state.steps);
        state.is_reaching = guard.settings.threads == Threads::All || !state.steps.is_empty();
        if !state.is_reaching && guard.judges_between {
            list.idle.insert(id, guard.clone());
        }
        state.is_reaching
    });
    list.publish_count();
}

/// The oldest of the guards that a sweep has found idle and that judges unguarded threads now.
pub(crate) fn oldest_idle() -> Option<(Arc<LiveGuard>, StepId)> {
    LIST.lock().idle.values().find_map(|guard| {
        let step = guard.state.lock().steps.reaching(Reach::Unguarded)?;
        Some((guard.clone(), step))
    })
}
