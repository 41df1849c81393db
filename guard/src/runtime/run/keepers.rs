//! What a live guard does with keepers on.
//!
//! `Heap` then records every block, and the guard scans them at a verdict. It also scans now and then
//! on the way: to see what has gained since, and because a verdict at its end may come after the
//! program has dropped the very collection that leaked.

use std::io;
use std::sync::Arc;

use super::scanner;
use crate::config;
use crate::engine::keepers::Graph;
use crate::model::{Check, Place, Role, Search, StepId};
use crate::report::keepers::{Inquiry, Suspects};
use crate::runtime::guard::LiveGuard;
use crate::runtime::guard::scans::Scan;
use crate::runtime::ledger::unjudged;
use crate::runtime::process::{self, recording};
use crate::session::{Event, SessionHandle};
use crate::stack::ProgramSymbols;
use crate::sys::clock;
use crate::sys::lock::Tracking;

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
        true => scans.next_doubling(),
        false => unjudged.max(2),
    };
    if !(last + 1..=steps).contains(&due) {
        return;
    }
    scans.last_tried = steps;
    drop(scans);
    if let Some(scan) = scan_in_advance(guard, steps) {
        guard.scans.lock().add_regular(scan);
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
        && let Some(scan) = scan_in_advance(guard, steps)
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

/// A scan that no verdict has asked for yet, and which a healthy run pays for too.
fn scan_in_advance(guard: &Arc<LiveGuard>, steps: u64) -> Option<Scan> {
    let (_untracked, started) = (Tracking::FreesOnly.limit(), clock::thread_time());
    let scan = scanner::scan(guard, steps).ok();
    unjudged::spend(clock::thread_time().saturating_sub(started));
    scan.filter(|_| config::keepers::are_on())
}

/// Looks for the keepers of a leak, if keepers are on.
pub(super) fn search(guard: &Arc<LiveGuard>, inquiry: &Inquiry) -> Option<Search> {
    let steps = config::keepers::are_on().then(|| guard.drained(|it| it.judge.ended_steps()))??;
    let _untracked = Tracking::FreesOnly.limit();
    let mut suspects = Suspects::new(inquiry, &ProgramSymbols);
    match fullest_scan(guard, steps, &mut suspects) {
        // The scan may lack the small blocks.
        _ if !config::keepers::are_on() => None,
        Ok(now) => Some(Search::Found(
            suspects.keepers(&now.graph, &graph_before(guard, &now)),
        )),
        Err(error) => Some(Search::Refused(error.to_string())),
    }
}

/// Tells the trace what has come of a search, since a replay has no heap to scan.
pub(super) fn record(guard: &LiveGuard, step: StepId, place: Place, search: &Search) {
    recording::write_out(|trace| trace.record(guard.id, Event::Searched(step, place, search)));
}

/// The heap as it is now, unless more of the leak was live at the last scan.
fn fullest_scan(guard: &Arc<LiveGuard>, steps: u64, suspects: &mut Suspects) -> io::Result<Scan> {
    let last = guard.scans.lock().latest().cloned();
    if let Some(last) = last.as_ref().filter(|it| it.steps == steps) {
        return Ok(last.clone());
    }
    let now = scanner::scan(guard, steps)?;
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
