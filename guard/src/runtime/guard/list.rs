//! The process's live guards, and those among them that judge other threads than their steps' own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::live::LiveGuard;
use super::recent::Recent;
use super::steps::OpenSteps;
use crate::model::{GuardId, Threads};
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
    /// Those that judge unguarded threads between their steps too.
    recent: Recent,
}

static LIST: Lock<List> = Lock::new(List {
    all: Guards::new(),
    homes: BTreeSet::new(),
    reaching: Guards::new(),
    recent: Recent::new(),
});

/// These spare most allocations and steps from locking the list. They have their cache lines to themselves.
#[repr(align(128))]
struct Counts {
    reaching: AtomicUsize,
    judging_all_threads: AtomicUsize,
    /// The number of the latest among the recent guards.
    latest: AtomicU64,
    /// The guards under `threads = "auto"`, which warn of threads that nothing judges.
    automatic: AtomicUsize,
}

static COUNTS: Counts = Counts {
    reaching: AtomicUsize::new(0),
    judging_all_threads: AtomicUsize::new(0),
    latest: AtomicU64::new(0),
    automatic: AtomicUsize::new(0),
};

impl List {
    fn publish_count(&self) {
        let latest = self.recent.latest().map_or(0, |it| it.id.0);
        if COUNTS.latest.load(Relaxed) != latest {
            COUNTS.latest.store(latest, Relaxed);
        }
        let count = self.reaching.len() + usize::from(latest != 0);
        if COUNTS.reaching.load(Relaxed) != count {
            COUNTS.reaching.store(count, Relaxed);
        }
    }
}

pub(crate) fn add(guard: &Arc<LiveGuard>) {
    let mut list = LIST.lock();
    list.all.insert(guard.id, guard.clone());
    if !guard.settings.rules.finds_steps {
        list.homes.insert((guard.home, guard.id));
    }
    count_of(guard).map(|count| count.fetch_add(1, Relaxed));
}

pub(crate) fn remove(guard: &LiveGuard) {
    let mut list = LIST.lock();
    list.all.remove(&guard.id);
    list.homes.remove(&(guard.home, guard.id));
    list.reaching.remove(&guard.id);
    list.recent.remove(guard.id);
    list.publish_count();
    count_of(guard).map(|count| count.fetch_sub(1, Relaxed));
}

fn count_of(guard: &LiveGuard) -> Option<&'static AtomicUsize> {
    match guard.settings.threads {
        Threads::All if !guard.settings.rules.finds_steps => Some(&COUNTS.judging_all_threads),
        Threads::Auto => Some(&COUNTS.automatic),
        _ => None,
    }
}

pub(crate) fn may_have_strays() -> bool {
    COUNTS.automatic.load(Relaxed) > 0
}

/// Gives a guard the unguarded threads for the time in which no guard like it is in a step.
#[inline]
pub(crate) fn make_latest(guard: &Arc<LiveGuard>) {
    if COUNTS.latest.load(Relaxed) != guard.id.0 {
        let mut list = LIST.lock();
        list.recent.push(guard.clone());
        list.publish_count();
    }
}

pub(crate) fn latest() -> Option<Arc<LiveGuard>> {
    LIST.lock().recent.latest().cloned()
}

/// Whether a thread has started a guard that is still live.
pub(crate) fn has_guard(thread: Key) -> bool {
    let homes = &LIST.lock().homes;
    let next = homes.range((Some(thread), GuardId(0))..).next();
    next.is_some_and(|&(home, _)| home == Some(thread))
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
        false => COUNTS.reaching.load(Relaxed) > 0,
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

/// Visits the guards that may be in a step that judges other threads, and drops the idle ones.
pub(crate) fn sweep_reaching(mut visit: impl FnMut(&Arc<LiveGuard>, &mut OpenSteps)) {
    let list = &mut *LIST.lock();
    list.reaching.retain(|_, guard| {
        let mut state = guard.state.lock();
        visit(guard, &mut state.steps);
        state.is_reaching = guard.settings.threads == Threads::All || !state.steps.is_empty();
        state.is_reaching
    });
    list.publish_count();
}
