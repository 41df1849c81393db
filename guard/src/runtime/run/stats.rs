//! Reads the statistics of guards while they run.

use std::sync::Arc;

use super::verdict;
use crate::model::Role;
use crate::report::Stats;
use crate::runtime::guard::{LiveGuard, list};
use crate::runtime::ledger::backlog;
use crate::runtime::process;
use crate::session::{Moment, SessionHandle};
use crate::sys::lock::{Own, Tracking};

pub(crate) fn stats() -> Vec<Stats> {
    if process::is_off() {
        return Vec::new();
    }
    let untracked = Tracking::FreesOnly.limit();
    let guards = Own::new(list::all());
    let judging = guards.iter().filter(|it| it.role == Role::SteadyState);
    let stats = judging.filter_map(of).collect();
    drop(untracked);
    process::remainders::for_the_program(stats)
}

/// `None` once the guard has ended.
pub(crate) fn of(guard: &Arc<LiveGuard>) -> Option<Stats> {
    if process::is_off() {
        return None;
    }
    let _untracked = Tracking::FreesOnly.limit();
    backlog::close();
    let mut stats = guard.drained(|session| session.stats())?;
    let leaks = verdict::leaks_so_far(guard, Moment::Preview).into_iter();
    let of_bytes = leaks.filter(|it| !it.place.counts_objects());
    stats.leak_per_step = of_bytes
        .filter_map(|it| Some(it.leak?.bytes_per_step))
        .sum();
    Some(stats)
}
