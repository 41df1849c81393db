//! Reads the figures of guards while they run.

use std::sync::Arc;

use super::guard::LiveGuard;
use super::process::PROCESS;
use crate::model::Role;
use crate::report::Stats;
use crate::session::{self, Moment};
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

pub(crate) fn stats() -> Vec<Stats> {
    if PROCESS.is_off() {
        return Vec::new();
    }
    let guards = PROCESS.guards.lock().clone();
    let judging = guards
        .iter()
        .filter(|guard| guard.role == Role::SteadyState);
    judging.filter_map(LiveGuard::stats).collect()
}

impl LiveGuard {
    /// `None` once it has ended.
    pub fn stats(self: &Arc<Self>) -> Option<Stats> {
        if PROCESS.is_off() {
            return None;
        }
        let _untracked = Tracking::FreesOnly.limit();
        let mut stats = self.lock().cell.session.as_ref()?.stats();
        let leaks = session::leaks_so_far(self, Moment::Preview, &ProgramSymbols).into_iter();
        let of_bytes = leaks.filter(|it| !it.place.counts_graphs());
        stats.leak_per_step = of_bytes
            .filter_map(|it| Some(it.leak?.bytes_per_step))
            .sum();
        Some(stats)
    }
}
