//! Opening and closing a step.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::survey::survey;
use super::{keepers, out_of_memory, verdict};
use crate::config;
use crate::engine::Alarm;
use crate::model::{Ending, GuardId, Reach, Reading, StepId, Threads};
use crate::runtime::guard::samples::Samples;
use crate::runtime::guard::source::Total;
use crate::runtime::guard::steps::{Extras, OpenStep};
use crate::runtime::guard::{LiveGuard, list, polling};
use crate::runtime::process::harness::{self, Harness};
use crate::runtime::process::output::PhaseChange;
use crate::runtime::process::{self, fork, recording};
use crate::runtime::scope::{self, task::Leave};
use crate::runtime::thread::context::{Context, Scope};
use crate::session::{Event, Moment};
use crate::stack::ProgramSymbols;
use crate::sys::lock::Tracking;

/// The steps after the warm-up in which the sources may spend time on advice.
const EARLY_STEPS: u64 = 8;

thread_local! {
    static IS_EARLY: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in one of a guard's first steps after the warm-up.
#[inline]
pub(crate) fn is_in_early_step() -> bool {
    IS_EARLY.get()
}

/// An open step. Dropping it ends the step and judges it, which may panic.
///
/// Its scope on the thread holds the guard, since a second reference would slow every step.
#[must_use]
pub struct Step(Option<(GuardId, StepId)>);

impl Step {
    /// Opens a step, unless guards are off, or the guard is in a step on this thread already: a
    /// function that calls itself takes one step.
    #[inline]
    pub(crate) fn begin(guard: Option<Arc<LiveGuard>>) -> Self {
        let Some(guard) = guard else {
            return Self(None);
        };
        let step = scope::change(|context| {
            if context.steps().any(|(open, _)| open.id == guard.id)
                && is_still_open(&guard, context)
            {
                return None;
            }
            context.has_had_guard = true;
            if guard.judges_between {
                context.leave_between(guard.id);
            }
            let (id, step) = (guard.id, open(&guard, context)?);
            // `push` would build the scope on the stack and then copy it, which stalls the processor.
            (context.scopes).extend(std::iter::once_with(|| Scope::Step(guard, step)));
            Some((id, step))
        });
        Self(step.flatten())
    }

    /// Runs `work` as the step. Its result is bound before the verdict, so that a panic drops it.
    #[inline]
    #[track_caller]
    pub(crate) fn run<R>(mut self, work: impl FnOnce() -> R) -> R {
        let result = work();
        self.end();
        result
    }

    /// Closes the step without counting or judging it.
    pub fn discard(mut self) {
        self.close(Ending::Discarded, None);
    }

    /// Ends the step and judges it. Unlike a drop, this gives a panic the caller's position.
    #[inline]
    #[track_caller]
    pub fn end(&mut self) {
        if self.0.is_some() {
            self.close(Ending::Ended, None);
        }
    }

    /// `owner` is the guard, for a step that may have begun on another thread.
    #[track_caller]
    pub(crate) fn close(&mut self, mut ending: Ending, owner: Option<&Arc<LiveGuard>>) {
        let Some((id, step)) = self.0.take() else {
            return;
        };
        IS_EARLY.replace(false);
        // What a source flushes belongs to the step, so a guard that polls leaves the thread after it.
        let left = scope::change(|context| {
            if context.cancelling && ending == Ending::Ended {
                ending = Ending::Cancelled;
            }
            match context
                .scopes
                .iter()
                .rfind(|scope| is_step(scope, id, step))
            {
                Some(Scope::Step(guard, _)) if guard.sources.are_polled() => Some(guard.clone()),
                _ => leave(context, id, step),
            }
        });
        let elsewhere = || owner.filter(|_| !process::is_off()).cloned();
        let Some(guard) = left.flatten().or_else(elsewhere) else {
            return;
        };
        if guard.sources.has_one_just_failed() {
            // What takes the place of that source has no baseline yet.
            guard.rearm();
            survey(&guard);
        }
        match guard.sources.are_polled() {
            true => poll_and_close(&guard, step, ending),
            false => close(&guard, step, ending, &[]),
        }
    }
}

#[inline]
fn is_step(scope: &Scope, guard: GuardId, step: StepId) -> bool {
    matches!(scope, Scope::Step(its, it) if (its.id, *it) == (guard, step))
}

/// Takes a step off the thread, and returns its guard.
#[inline(always)]
fn leave(context: &mut Context, guard: GuardId, step: StepId) -> Option<Arc<LiveGuard>> {
    let guard = match context.remove(|scope| is_step(scope, guard, step))? {
        Scope::Step(guard, _) => guard,
        // No other kind comes out. Code to drop one would keep the scope out of registers.
        other => {
            std::mem::forget(other);
            return None;
        }
    };
    if guard.judges_between {
        context.enter_between(guard.clone());
    }
    Some(guard)
}

impl Leave for Step {
    #[inline]
    #[track_caller]
    fn leave(mut self) {
        self.end();
    }
}

impl Drop for Step {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

/// Whether the guard's step on this thread is open. One that a boundary began here and ended on
/// another thread has left its scope behind, which this removes.
#[cold]
fn is_still_open(guard: &LiveGuard, context: &mut Context) -> bool {
    let mut state = guard.state.lock();
    let mut is_over =
        |(it, step): (&Arc<LiveGuard>, _)| it.id == guard.id && state.steps.get(step).is_none();
    context
        .scopes
        .retain(|it| !it.step().is_some_and(&mut is_over));
    context.steps().any(|(open, _)| open.id == guard.id)
}

/// Stops taking stacks when it is dropped. That forgets the driver's blocks, so it waits for the verdict,
/// which may search them for keepers and may panic. The verdict is also the last to need debug information.
struct ClosingWindow<'a>(&'a LiveGuard);

impl Drop for ClosingWindow<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.set_window_open(false);
        ProgramSymbols::unload();
    }
}

/// Which threads a step that begins here judges.
#[inline]
fn reach(guard: &LiveGuard, context: &Context, is_in_task: bool) -> Reach {
    match (guard.settings.threads, harness::get()) {
        (Threads::All, _) => Reach::All,
        (Threads::Current, _) | (_, Harness::Shared) => Reach::Current,
        (_, Harness::GuardedTest) => Reach::Unguarded,
        _ if guard.judges_between || !is_in_task => Reach::Unguarded,
        // Executors name the threads that poll their spawned tasks. On any other, `block_on` drives it.
        _ if context.leads() || context.worker().name.is_none() => Reach::Unguarded,
        _ => Reach::Current,
    }
}

#[inline]
fn open(guard: &Arc<LiveGuard>, context: &Context) -> Option<StepId> {
    let task = context.tasks().next();
    let (reach, leads) = (
        reach(guard, context, task.is_some()),
        context.leads() && task.is_none(),
    );
    let mut extras = (guard.sources.are_polled()).then(|| restart_totals(guard, context, reach));
    let allowance = context.allowances().find(|it| guard.id <= it.newest);
    let (thread, allowed) = (Some(context.key), allowance.map(|it| it.exemption.clone()));

    let mut feed = guard.feed();
    guard.epoch.get_or_init(process::next_epoch);
    let judge = &feed.state.cell.drain()?.judge;
    let (step, since_warm_up) = (judge.next_step(), judge.steps_since_warm_up());
    IS_EARLY.replace(since_warm_up.is_some_and(|steps| steps < EARLY_STEPS));
    feed.send(Event::Began(step, reach));
    feed.state.generation = fork::generation();
    let steps = &mut feed.state.steps;
    if let Some(extras) = &mut extras
        && let Some(earlier) = steps.between.as_mut().and_then(|it| it.extras.take())
    {
        extras.samples.carry_over(earlier.samples);
    }
    steps.open(step, || OpenStep {
        thread,
        task,
        reach,
        leads,
        allowed,
        extras,
    });
    let is_new = reach > Reach::Current && !std::mem::replace(&mut feed.state.is_reaching, true);
    drop(feed);
    if is_new {
        list::add_reaching(guard.id);
    }
    if guard.judges_between && reach == Reach::Unguarded {
        list::make_latest(guard);
    }
    Some(step)
}

fn restart_totals(guard: &LiveGuard, context: &Context, reach: Reach) -> Box<Extras> {
    let is_in_task = context.tasks().next().is_some();
    let has_company = || match reach {
        Reach::Current => is_in_task || list::has_neighbour(guard),
        Reach::Unguarded => !context.leads() && !guard.judges_between && list::has_neighbour(guard),
        _ => false,
    };
    let sources = guard.sources.all.iter();
    let totals: Vec<Total> = sources.flat_map(|it| it.restart(&has_company)).collect();
    // The step drops this under its guard's lock.
    let _untracked = Tracking::FreesOnly.limit();
    let (samples, awaited) = (Samples::starting(&totals), Vec::new());
    Box::new(Extras { samples, awaited })
}

#[inline(never)]
#[track_caller]
fn poll_and_close(guard: &Arc<LiveGuard>, step: StepId, ending: Ending) {
    let flush = || (ending != Ending::Discarded).then(|| polling::flush(guard));
    let flushed = panic::catch_unwind(AssertUnwindSafe(flush));
    scope::change(|context| leave(context, guard.id, step));
    let read = || (ending == Ending::Ended).then(|| polling::read_totals(guard));
    match flushed.and_then(|_| panic::catch_unwind(AssertUnwindSafe(read))) {
        Ok(totals) => close(guard, step, ending, &totals.unwrap_or_default()),
        Err(payload) => {
            close(guard, step, Ending::Cancelled, &[]);
            panic::resume_unwind(payload);
        }
    }
}

/// Closes a step that has left its thread, and judges it.
#[inline]
#[track_caller]
pub(super) fn close(guard: &Arc<LiveGuard>, step: StepId, mut ending: Ending, totals: &[Total]) {
    let is_sampled = guard.sampling.is_due(step) && ending == Ending::Ended;
    let mut readings = if is_sampled {
        sample(guard, step)
    } else {
        Vec::new()
    };
    let mut feed = guard.feed();
    let Some(open) = feed.state.steps.get(step) else {
        return;
    };
    // A step that lies wholly inside `allow` has judged nothing, so it must not count.
    if ending == Ending::Ended && open.allowed.as_ref().is_some_and(|it| it.limit.is_none()) {
        ending = Ending::Cancelled;
    }
    if !totals.is_empty() {
        readings.extend(open.extras().samples.readings(totals));
    }
    feed.state.steps.close(step, guard.judges_between);
    if recording::is_on() {
        feed.update_watched();
    }
    let alarms = feed.send(Event::Ended(step, ending, &readings));
    let state = &mut *feed.state;
    let Some(session) = state.cell.drain() else {
        return;
    };
    let steps = session.judge.ended_steps();
    let is_early = steps <= session.judge.unjudged_steps().saturating_add(1);
    let is_now_warm = session.judge.steps_since_warm_up() == Some(0) && ending == Ending::Ended;
    if is_now_warm {
        guard.phases.note(PhaseChange::Steady, steps);
    }
    let has_notice =
        session.notices.len() > state.notices_shown || state.stray.is_some() != state.is_stray_told;
    let needs_survey = is_early || is_now_warm || has_notice;
    let is_eventful = !(alarms.is_empty() && state.deferred.is_empty() && state.waiting.is_empty());
    let is_news = |&is_open: &bool| is_open != guard.watches_driver_calls.load(Relaxed);
    let window = session.wants_stacks().filter(is_news);
    // It was allocated with tracking off, and must be freed so.
    drop((readings, feed));

    let _closing = (window == Some(false)).then(|| ClosingWindow(guard));
    if window == Some(true) {
        guard.set_window_open(true);
    }
    let needs_survey = needs_survey || window.is_some();
    if config::keepers::are_on() && ending == Ending::Ended {
        keepers::scan_if_due(guard);
    }
    let has_news = needs_survey || is_eventful || guard.has_run_out.load(Relaxed);
    if ending != Ending::Discarded && (has_news || recording::is_on()) {
        after_step(guard, ending, needs_survey, is_eventful.then_some(alarms));
    }
}

/// Reads the remainders at the end of a step.
#[cold]
fn sample(guard: &LiveGuard, step: StepId) -> Vec<Reading> {
    let _untracked = Tracking::FreesOnly.limit();
    let (readings, devices) = guard.sampling.take(step);
    if !devices.is_empty() {
        guard.feed().send(Event::Measured(&devices));
    }
    readings
}

/// Says what there is to say when a step has closed. `alarms` is `None` if nothing is amiss.
#[cold]
#[track_caller]
fn after_step(
    guard: &Arc<LiveGuard>,
    ending: Ending,
    needs_survey: bool,
    alarms: Option<Vec<Alarm>>,
) {
    let _untracked = Tracking::FreesOnly.limit();
    if needs_survey {
        guard.announce();
        survey(guard);
    }
    out_of_memory::explain(guard);
    recording::write_out(|_| {});
    let Some(alarms) = alarms else { return };
    let news = verdict::report(guard, alarms, Moment::Running);
    if ending == Ending::Ended {
        let deferred = std::mem::take(&mut guard.state.lock().deferred);
        verdict::raise(deferred, news, true, guard.settings.panic);
    } else {
        verdict::defer(guard, news, false);
    }
}
