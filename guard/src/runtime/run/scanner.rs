//! Takes one scan at a time, and shares it among the guards that need one.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::engine::keepers;
use crate::model::{Check, Role};
use crate::runtime::guard::scans::Scan;
use crate::runtime::guard::unmarked::{self, Unmarked};
use crate::runtime::guard::{LiveGuard, list};
use crate::runtime::ledger;
use crate::runtime::process;
use crate::session::SessionHandle;
use crate::sys::lock::Tracking;

/// A regular scan may come early by this part of its steps, if that saves one.
const EARLIEST: u64 = 4;

/// It is held for the whole of a scan, which is too long to spin. Its value is the end of the rest after the last.
static TURN: Mutex<Option<Instant>> = Mutex::new(None);

/// A guard that a scan serves.
struct Served {
    guard: Arc<LiveGuard>,
    steps: u64,
    has_asked: bool,
}

/// The guard's part of a scan that begins after this call does. `steps` have ended. Hold no lock.
pub(super) fn scan(guard: &Arc<LiveGuard>, steps: u64) -> io::Result<Scan> {
    let _untracked = Tracking::FreesOnly.limit();
    // The guard's own thread scans for a program with no marked loop, and cannot tell how deep that is in its stack.
    let is_ticker = |it: &&Unmarked| it.ticker.id() == std::thread::current().id();
    let locals = match unmarked::get()
        .filter(|_| !process::is_ending())
        .filter(is_ticker)
    {
        Some(unmarked) => unmarked.home_stack.clone(),
        None => ledger::scan::local_variables().unwrap_or_default(),
    };
    {
        let mut scans = guard.scans.lock();
        (scans.request, scans.answer) = (Some(locals.clone()), None);
    }
    let mut rest_ends = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let answer = guard.scans.lock().answer.take();
    if let Some(scan) = answer.filter(|it| it.steps >= steps) {
        return Ok(scan);
    }
    // The other threads run meanwhile, and those with guards come to ask for the same scan.
    if let Some(end) = rest_ends.filter(|_| has_company(guard) && !process::is_ending()) {
        std::thread::sleep(end.saturating_duration_since(Instant::now()));
    }

    let (started, mut locals) = (Instant::now(), vec![locals]);
    guard.scans.lock().request = None;
    let others = list::all().into_iter().filter(|it| it.id != guard.id);
    let others = Vec::from_iter(others.filter_map(|guard| {
        let request = guard.scans.lock().request.take();
        let steps = guard.drained(|it| it.judge.ended_steps())?;
        let has_asked = request.is_some();
        locals.extend(request);
        (has_asked || takes_early(&guard, steps)).then_some(Served {
            guard,
            steps,
            has_asked,
        })
    }));
    let ids = Vec::from_iter(others.iter().map(|it| it.guard.id).chain([guard.id]));
    let (whole, dates) = ledger::scan::scan(&ids, locals)?;
    let mut parts = keepers::parts(&whole, &dates);
    let graph = Arc::new(parts.pop().unwrap_or_default());
    others.into_iter().zip(parts).for_each(Served::give);
    *rest_ends = Some(Instant::now() + started.elapsed());
    Ok(Scan { steps, graph })
}

/// Whether another thread has a guard.
fn has_company(guard: &LiveGuard) -> bool {
    let mut is_found = false;
    list::for_each(|other| is_found |= other.home != guard.home);
    is_found
}

/// Whether a guard's next regular scan is so near that this one will do. If so, that is no longer due.
fn takes_early(guard: &LiveGuard, steps: u64) -> bool {
    let mut scans = guard.scans.lock();
    let due = scans.next_doubling();
    let is_near = guard.role == Role::SteadyState
        && guard.settings.rules.applies(Check::Leak)
        && steps >= due - due / EARLIEST;
    if is_near {
        scans.last_tried = due.max(steps);
    }
    is_near
}

impl Served {
    fn give((served, graph): (Self, keepers::Graph)) {
        let (steps, graph) = (served.steps, Arc::new(graph));
        let mut scans = served.guard.scans.lock();
        match served.has_asked {
            _ if served.guard.has_ended.load(Relaxed) => {}
            true => scans.answer = Some(Scan { steps, graph }),
            false => scans.add_regular(Scan { steps, graph }),
        }
    }
}
