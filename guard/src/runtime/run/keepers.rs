//! What a live guard does under `GPU_GUARD_KEEPERS`.
//!
//! `Heap` then records every block, and the guard scans them at a verdict. It also scans now and then
//! on the way: to see what has gained since, and because a verdict at its end may come after the
//! program has dropped the very collection that leaked.

use std::io;
use std::sync::Arc;

use crate::config;
use crate::engine::keepers::Graph;
use crate::model::{Check, Role, Search};
use crate::report::keepers::{Inquiry, Suspects};
use crate::runtime::guard::LiveGuard;
use crate::runtime::guard::scans::Scan;
use crate::runtime::ledger;
use crate::runtime::process::{self, recording};
use crate::session::{Event, SessionHandle};
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

/// Under `no_leak` the guard scans after this many steps, and at each doubling of them.
const FIRST_SCAN: u64 = 8;

/// With this many, one is always early enough to compare with.
const KEPT_SCANS: usize = 3;

/// A loop that ends is scanned only if the run has grown by this part since the last scan.
const LEAST_NEWS: u64 = 16;

/// Scans if the step that has just ended is one of those that later ones are compared with.
#[cold]
pub(super) fn scan_if_due(guard: &Arc<LiveGuard>) {
    let counts = guard.drained(|it| (it.judge.ended_steps(), it.judge.unjudged_steps()));
    let Some((steps, unjudged)) = counts.filter(|_| may_scan(guard)) else {
        return;
    };
    let mut scans = guard.scans.lock();
    let last = scans.last_tried;
    let due = match guard.settings.rules.applies(Check::Leak) {
        true => FIRST_SCAN.max(2 * last),
        false => unjudged.max(2),
    };
    if !(last + 1..=steps).contains(&due) {
        return;
    }
    scans.last_tried = steps;
    drop(scans);
    if let Ok(scan) = scan(guard, steps) {
        let regular = &mut guard.scans.lock().regular;
        regular.push(scan);
        regular.drain(..regular.len().saturating_sub(KEPT_SCANS));
    }
}

/// Scans as a loop ends whose guard lives on, while the variables around the loop do too.
pub(crate) fn scan_after_loop(guard: &Arc<LiveGuard>) {
    if !may_scan(guard) {
        return;
    }
    let steps = guard.drained(|it| it.judge.ended_steps());
    let last = guard.scans.lock().latest().map(|it| it.steps);
    if let (Some(steps), Some(last)) = (steps, last)
        && steps > last + last / LEAST_NEWS
        && let Ok(scan) = scan(guard, steps)
    {
        guard.scans.lock().extra = Some(scan);
    }
}

fn may_scan(guard: &LiveGuard) -> bool {
    config::keepers::are_on()
        && guard.role == Role::SteadyState
        && !process::is_off()
        && !std::thread::panicking()
}

fn scan(guard: &LiveGuard, steps: u64) -> io::Result<Scan> {
    let _untracked = Tracking::FreesOnly.limit();
    let graph = Arc::new(ledger::scan::scan(guard.id)?);
    Ok(Scan { steps, graph })
}

/// Looks for the keepers of a leak, if they are asked for, and records what comes of it.
pub(super) fn search(guard: &Arc<LiveGuard>, inquiry: &Inquiry) -> Option<Search> {
    let steps = config::keepers::are_on().then(|| guard.drained(|it| it.judge.ended_steps()))??;
    let _untracked = Tracking::FreesOnly.limit();
    let mut suspects = Suspects::new(inquiry, &ProgramSymbols);
    let search = match fullest_scan(guard, steps, &mut suspects) {
        Ok(now) => Search::Found(suspects.keepers(&now.graph, &graph_before(guard, &now))),
        Err(error) => Search::Refused(error.to_string()),
    };
    let event = Event::Searched(inquiry.step, inquiry.place, &search);
    recording::write_out(|trace| trace.record(guard.id, event));
    Some(search)
}

/// The heap as it is now, unless more of the leak was live at the last scan.
fn fullest_scan(guard: &LiveGuard, steps: u64, suspects: &mut Suspects) -> io::Result<Scan> {
    let last = guard.scans.lock().latest().cloned();
    if let Some(last) = last.as_ref().filter(|it| it.steps == steps) {
        return Ok(last.clone());
    }
    let now = scan(guard, steps)?;
    let may_be_dropped = guard.settings.rules.applies(Check::Leak);
    let fuller =
        last.filter(|it| may_be_dropped && suspects.weigh(&it.graph) > suspects.weigh(&now.graph));
    Ok(fuller.unwrap_or_else(|| guard.scans.lock().extra.insert(now).clone()))
}

/// Growth is measured from the baseline. A leak needs a longer stretch, since it may gain seldom.
fn graph_before(guard: &LiveGuard, now: &Scan) -> Arc<Graph> {
    let latest = match guard.settings.rules.applies(Check::Leak) {
        true => now.steps - now.steps / 4,
        false => now.steps.saturating_sub(1),
    };
    let scans = guard.scans.lock();
    let earlier = scans.regular.iter().rfind(|it| it.steps <= latest);
    earlier.map(|it| it.graph.clone()).unwrap_or_default()
}
