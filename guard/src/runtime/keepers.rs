//! What a live guard does under `GPU_GUARD_KEEPERS`.
//!
//! `Heap` then records every block, and the guard scans them at a verdict. It also scans now and then
//! on the way: to see what has gained since, and because a verdict at its end may come after the
//! program has dropped the very collection that leaked.

use std::io;
use std::sync::Arc;

use super::guard::LiveGuard;
use super::process::PROCESS;
use super::{recording, scan};
use crate::config;
use crate::engine::keepers::Graph;
use crate::model::{Check, Role, Search};
use crate::report::keepers::{Inquiry, Suspects};
use crate::session::SessionHandle;
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

/// Under `no_leak` the guard scans after this many steps, and at each doubling of them.
const FIRST_SCAN: u64 = 8;

/// With this many, one is always early enough to compare with.
const KEPT_SCANS: usize = 3;

/// A loop that ends is scanned only if the run has grown by this part since the last scan.
const LEAST_NEWS: u64 = 16;

#[derive(Clone)]
struct Scan {
    /// The number of steps that had ended.
    steps: u64,
    graph: Arc<Graph>,
}

/// A guard's scans.
#[derive(Default)]
pub(super) struct Scans {
    /// Those at the baseline's end or at the doublings, oldest first.
    regular: Vec<Scan>,
    /// The step of the last of those that was tried, which the system may have refused.
    last_tried: u64,
    /// The latest one at the end of a loop or at a verdict.
    extra: Option<Scan>,
}

impl Scans {
    fn latest(&self) -> Option<&Scan> {
        let scans = self.regular.last().into_iter().chain(&self.extra);
        scans.max_by_key(|scan| scan.steps)
    }
}

impl LiveGuard {
    /// Scans if the step that has just ended is one of those that later ones are compared with.
    #[cold]
    pub(super) fn scan_if_due(self: &Arc<Self>) {
        let figures = self.with(|it| (it.judge.ended_steps(), it.judge.unjudged_steps()));
        let Some((steps, unjudged)) = figures.filter(|_| self.may_scan()) else {
            return;
        };
        let mut scans = self.scans.lock();
        let last = scans.last_tried;
        let due = match self.settings.rules.applies(Check::Leak) {
            true => FIRST_SCAN.max(2 * last),
            false => unjudged.max(2),
        };
        if !(last + 1..=steps).contains(&due) {
            return;
        }
        scans.last_tried = steps;
        drop(scans);
        if let Ok(scan) = self.scan(steps) {
            let regular = &mut self.scans.lock().regular;
            regular.push(scan);
            regular.drain(..regular.len().saturating_sub(KEPT_SCANS));
        }
    }

    /// Scans as a loop ends whose guard lives on, while the variables around the loop do too.
    pub fn scan_after_loop(self: &Arc<Self>) {
        if !self.may_scan() {
            return;
        }
        let steps = self.with(|it| it.judge.ended_steps());
        let last = self.scans.lock().latest().map(|it| it.steps);
        if let (Some(steps), Some(last)) = (steps, last)
            && steps > last + last / LEAST_NEWS
            && let Ok(scan) = self.scan(steps)
        {
            self.scans.lock().extra = Some(scan);
        }
    }

    fn may_scan(&self) -> bool {
        config::keepers::are_on()
            && self.role == Role::SteadyState
            && !PROCESS.is_off()
            && !std::thread::panicking()
    }

    fn scan(&self, steps: u64) -> io::Result<Scan> {
        let _untracked = Tracking::FreesOnly.limit();
        let graph = Arc::new(scan::scan(self.id)?);
        Ok(Scan { steps, graph })
    }

    /// Looks for the keepers of a leak, if they are asked for, and records what comes of it.
    pub(super) fn search_for_keepers(self: &Arc<Self>, inquiry: &Inquiry) -> Option<Search> {
        let steps = config::keepers::are_on().then(|| self.with(|it| it.judge.ended_steps()))??;
        let _untracked = Tracking::FreesOnly.limit();
        let mut suspects = Suspects::new(inquiry, &ProgramSymbols);
        let search = match self.fullest_scan(steps, &mut suspects) {
            Ok(now) => Search::Found(suspects.keepers(&now.graph, &self.graph_before(&now))),
            Err(error) => Search::Refused(error.to_string()),
        };
        recording::write_out(|trace| trace.searched(self.id, inquiry, &search));
        Some(search)
    }

    /// The heap as it is now, unless more of the leak was live at the last scan.
    fn fullest_scan(&self, steps: u64, suspects: &mut Suspects) -> io::Result<Scan> {
        let last = self.scans.lock().latest().cloned();
        if let Some(last) = last.as_ref().filter(|it| it.steps == steps) {
            return Ok(last.clone());
        }
        let now = self.scan(steps)?;
        let may_be_dropped = self.settings.rules.applies(Check::Leak);
        let fuller = last
            .filter(|it| may_be_dropped && suspects.weigh(&it.graph) > suspects.weigh(&now.graph));
        Ok(fuller.unwrap_or_else(|| self.scans.lock().extra.insert(now).clone()))
    }

    /// Growth is measured from the baseline. A leak needs a longer stretch, since it may gain seldom.
    fn graph_before(&self, now: &Scan) -> Arc<Graph> {
        let latest = match self.settings.rules.applies(Check::Leak) {
            true => now.steps - now.steps / 4,
            false => now.steps.saturating_sub(1),
        };
        let scans = self.scans.lock();
        let earlier = scans.regular.iter().rfind(|it| it.steps <= latest);
        earlier.map(|it| it.graph.clone()).unwrap_or_default()
    }
}
