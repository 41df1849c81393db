//! What a live guard does with its alarms.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{claims, keepers, waiting};
use crate::config::PanicHere;
use crate::engine::Alarm;
use crate::model::{Block, Check, Layer, OnViolation, Place, Size, StepId, Symbols, frameworks};
use crate::report::Violation;
use crate::report::text::{Palette, Styled, printable};
use crate::runtime::guard::{Deferred, LiveGuard, list};
use crate::runtime::ledger::backlog;
use crate::runtime::process::harness::{self, Harness};
use crate::runtime::process::{self, output, recording, status, test_log};
use crate::runtime::thread::{attribution, context};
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
                && matches!(it.exemption(&mut it.guard.state.lock().steps), Some(None))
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
    backlog::close();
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
        panic_with(&news, guard.settings.panic);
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
    let is_cudas = matches!(
        place.layer,
        Layer::Held | Layer::Counters | Layer::Remainder
    );
    let device = place.device.filter(|_| is_cudas && !process::is_ending())?;
    let driver = cuda::loaded().filter(|it| it.current_device() == Some(device))?;
    let pool = driver.read(device, [Counter::Reserved, Counter::Used]);
    Some(driver.memory()?.free + pool.map_or(Size::ZERO, |[all, used]| all - used))
}

fn with_lookups<R>(guard: &Arc<LiveGuard>, work: impl FnOnce(Lookups) -> R) -> R {
    work(Lookups {
        symbols: &ProgramSymbols,
        room,
        keepers: &|inquiry| {
            // The keepers of growth are looked for while it waits.
            let is_leak = guard.settings.rules.applies(Check::Leak);
            let search = is_leak.then(|| keepers::search(guard, inquiry))??;
            keepers::record(guard, inquiry.step, inquiry.place, &search);
            Some(search)
        },
    })
}

/// The leaks that a verdict would find now.
pub(crate) fn leaks_so_far(guard: &Arc<LiveGuard>, moment: Moment) -> Vec<Violation> {
    if guard.feed().has_only_set_up() {
        return Vec::new();
    }
    with_lookups(guard, |it| session::leaks_so_far(guard, moment, it))
}

/// Explains, logs and records the alarms. Returns the violations that the user is to hear of now.
fn review(guard: &Arc<LiveGuard>, alarms: Vec<Alarm>, moment: Moment) -> Vec<Violation> {
    let mut news = Vec::new();
    if !alarms.is_empty() {
        guard.feed().update_watched();
        let repeats = match guard.panics() && !guard.settings.rules.finds_steps {
            true => Repeats::Tell,
            false => Repeats::Count,
        };
        let review = with_lookups(guard, |it| {
            session::review(guard, alarms, (repeats, moment), it)
        });
        review.warnings.iter().for_each(output::leak_warning);
        news = review.news;
    }
    let news = waiting::release(guard, news, moment);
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
    let mut news = review(guard, alarms, moment);
    news.retain(|it| !is_anothers_effect(guard, it) && claims::claim(guard, it));
    match guard.settings.on_violation {
        OnViolation::Panic => return news,
        OnViolation::Warn => news.chunks(1).for_each(output::print),
        _ => {}
    }
    Vec::new()
}

/// Whether it is in a remainder, and another guard will name a line that leaks.
fn is_anothers_effect(guard: &LiveGuard, violation: &Violation) -> bool {
    let will_name_a_line = |other: &Arc<LiveGuard>| {
        let will_tell =
            other.id != guard.id && other.settings.on_violation == guard.settings.on_violation;
        will_tell
            && leaks_so_far(other, Moment::Preview)
                .iter()
                .any(|it| !it.place.is_remainder())
    };
    violation.place.is_remainder() && list::all().iter().any(will_name_a_line)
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
    let may_panic = may_panic && can_panic();
    let untold = deferred.into_iter().filter(|it| may_panic || !it.is_shown);
    let violations: Vec<Violation> = untold.map(|it| it.violation).chain(news).collect();
    if violations.is_empty() {
        return;
    }
    if may_panic {
        panic_with(&violations, panic);
    }
    output::print(&violations);
    fail_later(|| Styled(&violations[..], Palette::Plain).to_string());
}

/// The same for a guard that has no violation, but could not apply its rule.
#[track_caller]
pub(super) fn raise_blind(cause: &str, may_panic: bool, panic: Option<PanicHere>) {
    let report = format!("gpu-guard: {}", printable(cause));
    if may_panic && can_panic() {
        match panic {
            Some(panic) => panic(report),
            None => std::panic::panic_any(report),
        }
    }
    output::error(cause);
    fail_later(|| report);
}

fn can_panic() -> bool {
    !std::thread::panicking() && !process::is_ending()
}

/// Fails the test or the process. A panic that is under way decides that itself, caught or not.
fn fail_later(report: impl FnOnce() -> String) {
    if !std::thread::panicking() && !test_log::fail(report) {
        status::fail();
    }
}

/// In a `#[guarded_test]`, a panic on another thread or task fails the test, though nothing may hear of it.
#[track_caller]
fn panic_with(violations: &[Violation], panic: Option<PanicHere>) -> ! {
    let is_in_spawned_task = || {
        let stack = context::with(|_| stack::capture()).unwrap_or_default();
        ProgramSymbols.frames(stack).iter().any(|frame| {
            let file = frame.file.as_ref().and_then(|it| it.to_str());
            frameworks::polls_spawned_task(
                frame.library.as_deref(),
                file.unwrap_or(&frame.function),
            )
        })
    };
    if harness::get() == Harness::GuardedTest
        && (context::with(|it| it.leads()) != Some(true) || is_in_spawned_task())
    {
        fail_later(|| Styled(violations, Palette::Plain).to_string());
    }
    output::panic(violations, panic)
}
