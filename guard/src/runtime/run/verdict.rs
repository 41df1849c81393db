//! What a live guard does with its alarms.

use std::sync::Arc;

use smallvec::SmallVec;

use super::keepers;
use crate::config::PanicHere;
use crate::engine::Alarm;
use crate::model::{Block, Layer, OnViolation, Place, Size, StepId};
use crate::report::Violation;
use crate::runtime::guard::{Deferred, LiveGuard};
use crate::runtime::process::{self, output, recording, test_log};
use crate::runtime::thread::attribution;
use crate::session::{self, Event, Lookups, Moment, Repeats};
use crate::stack::{self, ProgramSymbols};
use crate::sys::cuda::{self, Counter};
use crate::sys::lock::Tracking;
use crate::trace::format::Record;

/// Panics if a guard that panics would fail this allocation, which a wrapping allocator is about to make.
#[inline(never)]
pub(crate) fn admit(place: Place, size: Size) {
    if Tracking::current() != Tracking::All || std::thread::panicking() {
        return;
    }
    let untracked = Tracking::Off.limit();
    let objectors: SmallVec<[_; 1]> = attribution::with(|judging| {
        let objectors = judging.iter().filter(|it| {
            it.guard.panics()
                && it.guard.settings.rules.forbids(place, size)
                && (it.guard.state.lock().steps.get(it.step))
                    .is_some_and(|open| it.exemption(open).is_none())
        });
        (objectors.map(|it| (it.guard.clone(), it.step, it.other.is_some()))).collect()
    });
    drop(untracked);
    for (guard, step, on_worker) in objectors {
        refuse(&guard, step, place, size, on_worker);
    }
}

/// Panics in an allocator's call, unless the step is part of the warm-up or a suppression excuses
/// it. The step fails too if the call is on a worker, whose panic its owner might never see.
fn refuse(guard: &Arc<LiveGuard>, step: StepId, place: Place, size: Size, on_worker: bool) {
    let untracked = Tracking::Off.limit();
    let block = Block::new(place, size, stack::capture());
    let mut feed = guard.feed();
    feed.update_watched();
    let alarms = feed.send(Event::Requested(step, &block));
    drop((feed, untracked));
    let _untracked = Tracking::FreesOnly.limit();
    let news = review(guard, alarms, Moment::Running);
    if !news.is_empty() {
        if on_worker {
            defer(guard, news.clone(), true);
        }
        output::panic(&news, guard.settings.panic);
    }
}

/// Keeps violations for the end of the guard's next whole step, which can panic.
pub(super) fn defer(guard: &LiveGuard, violations: Vec<Violation>, is_shown: bool) {
    let deferred = (violations.into_iter()).map(|violation| Deferred {
        violation,
        is_shown,
    });
    guard.state.lock().deferred.extend(deferred);
}

/// How much more fits on a place's device.
fn room(place: Place) -> Option<Size> {
    let is_cudas = matches!(place.layer, Layer::Held | Layer::Counters);
    let device = place.device.filter(|_| is_cudas && !process::is_ending())?;
    let driver = cuda::loaded().filter(|it| it.current_device() == Some(device))?;
    let pool = driver.read(device, [Counter::Reserved, Counter::Used]);
    Some(driver.memory()?.free + pool.map_or(Size::ZERO, |[all, used]| all - used))
}

fn with_lookups<R>(guard: &Arc<LiveGuard>, work: impl FnOnce(Lookups) -> R) -> R {
    work(Lookups {
        symbols: &ProgramSymbols,
        room,
        keepers: &|inquiry| keepers::search(guard, inquiry),
    })
}

/// The leaks that a verdict would find now.
pub(super) fn leaks_so_far(guard: &Arc<LiveGuard>, moment: Moment) -> Vec<Violation> {
    with_lookups(guard, |it| session::leaks_so_far(guard, moment, it))
}

/// Explains, logs and records the alarms. Returns the violations that the user has yet to hear of.
fn review(guard: &Arc<LiveGuard>, alarms: Vec<Alarm>, moment: Moment) -> Vec<Violation> {
    if alarms.is_empty() {
        return Vec::new();
    }
    guard.feed().update_watched();
    let repeats = match guard.panics() {
        true => Repeats::Tell,
        false => Repeats::Count,
    };
    let news = with_lookups(guard, |it| {
        session::review(guard, alarms, (repeats, moment), it)
    })
    .news;
    for violation in &news {
        let record = || Record::violation(guard.id, violation, guard.panics());
        recording::write_out(|trace| trace.write_verdict(&record()));
        output::event(violation);
    }
    recording::write_out(|_| {});
    news
}

/// Prints the violations that come of the alarms, or returns them for a panic.
pub(super) fn report(guard: &Arc<LiveGuard>, alarms: Vec<Alarm>, moment: Moment) -> Vec<Violation> {
    let news = review(guard, alarms, moment);
    match guard.settings.on_violation {
        OnViolation::Panic => return news,
        OnViolation::Warn => news.chunks(1).for_each(output::print),
        _ => {}
    }
    Vec::new()
}

/// Panics with the violations that were deferred and with `news`. Where a panic is not possible, it
/// prints those that have not been shown.
#[track_caller]
pub(super) fn raise(
    deferred: Vec<Deferred>,
    news: Vec<Violation>,
    may_panic: bool,
    panic: Option<PanicHere>,
) {
    let panicking = std::thread::panicking();
    let may_panic = may_panic && !panicking && !process::is_ending();
    let untold = deferred.into_iter().filter(|it| may_panic || !it.is_shown);
    let violations: Vec<Violation> = untold.map(|it| it.violation).chain(news).collect();
    if violations.is_empty() {
        return;
    }
    if may_panic {
        output::panic(&violations, panic);
    }
    output::print(&violations);
    if !panicking {
        test_log::could_not_panic(&violations);
    }
}
