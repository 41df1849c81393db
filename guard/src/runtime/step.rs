//! Opening and closing a step.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::context::{self, Context, Scope};
use super::guard::{Extras, LiveGuard, OpenStep};
use super::output::PhaseChange;
use super::process::PROCESS;
use super::recording;
use super::source::{Samples, Total};
use super::task::Leave;
use crate::config::keepers;
use crate::engine::{push_in_place, remove_in_place};
use crate::model::{Ending, Epoch, GuardId, Reach, StepId, Threads};
use crate::stack::ProgramSymbols;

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
        let step = context::with(|context| {
            if context.steps().any(|(open, _)| open.id == guard.id)
                && is_still_open(&guard, context)
            {
                return None;
            }
            context.has_had_guard = true;
            if guard.judges_between {
                context.leave_between(&guard);
            }
            let (id, step) = (guard.id, guard.open_step(context)?);
            push_in_place(&mut context.scopes, || Scope::Step(guard, step));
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
        let left = context::with(|context| {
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
        let elsewhere = || owner.filter(|_| !PROCESS.is_off()).cloned();
        let Some(guard) = left.flatten().or_else(elsewhere) else {
            return;
        };
        if guard.sources.has_one_just_failed() {
            guard.start_over();
        }
        match guard.sources.are_polled() {
            true => guard.poll_and_close(step, ending),
            false => guard.close_step(step, ending, &[]),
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
        context.enter_between(&guard);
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
    let mut state = guard.lock();
    let mut is_over =
        |(it, step): (&Arc<LiveGuard>, _)| it.id == guard.id && state.open(step).is_none();
    context
        .scopes
        .retain(|it| !it.step().is_some_and(&mut is_over));
    context.steps().any(|(open, _)| open.id == guard.id)
}

/// The time after a step has that step's threads.
#[inline(never)]
fn pause(closed: OpenStep, between: &mut Option<OpenStep>) {
    let (step, extras) = (StepId::BETWEEN, None);
    *between = Some(OpenStep {
        step,
        extras,
        ..closed
    });
}

/// Stops taking stacks when it is dropped. That forgets the driver's blocks, so it waits for the verdict,
/// which may search them for keepers and may panic. The verdict is also the last to need debug information.
struct ClosingWindow<'a>(&'a LiveGuard);

impl Drop for ClosingWindow<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.take_stacks(false);
        ProgramSymbols::unload();
    }
}

impl LiveGuard {
    #[inline]
    fn open_step(&self, context: &Context) -> Option<StepId> {
        let task = context.tasks().next();
        let reach = match self.settings.threads {
            Threads::All => Reach::All,
            Threads::Auto if context.leads && task.is_none() => Reach::Unguarded,
            _ => Reach::Current,
        };
        let mut extras = self
            .sources
            .are_polled()
            .then(|| self.restart_totals(context, reach));
        let allowance = context.allowances().find(|it| self.id <= it.newest);
        let (thread, allowed) = (Some(context.key), allowance.map(|it| it.exemption.clone()));

        let mut recording = recording::lock();
        self.epoch
            .get_or_init(|| Epoch(PROCESS.flags.epoch.fetch_add(1, Relaxed) + 1));
        let mut state = self.lock();
        let session = state.cell.session.as_mut()?;
        if reach > session.reach && !self.reaches.swap(true, Relaxed) {
            PROCESS.flags.reaching.fetch_add(1, Relaxed);
        }
        let step = session.begin(reach);
        let since_warm_up = session.judge.steps_since_warm_up();
        IS_EARLY.replace(since_warm_up.is_some_and(|steps| steps < EARLY_STEPS));
        if let Some(extras) = &mut extras
            && let Some(earlier) = state.between.as_mut().and_then(|it| it.extras.take())
        {
            extras.samples.carry_over(earlier.samples);
        }
        push_in_place(&mut state.open, || OpenStep {
            step,
            thread,
            task,
            reach,
            allowed,
            extras,
        });
        recording.add(|trace| trace.step_began(self.id, step, reach));
        Some(step)
    }

    fn restart_totals(&self, context: &Context, reach: Reach) -> Box<Extras> {
        let has_neighbour = || PROCESS.guards.lock().iter().any(|it| it.home != self.home);
        let has_company =
            || reach == Reach::Current && (context.tasks().next().is_some() || has_neighbour());
        let sources = self.sources.all.iter();
        let totals: Vec<Total> = sources.flat_map(|it| it.restart(&has_company)).collect();
        // The high marks have just been reset under the steps that enclose this one.
        for (outer, step) in context.steps() {
            if let Some(open) = outer.lock().open(step) {
                totals.iter().for_each(|it| open.extras().samples.raise(it));
            }
        }
        let (samples, awaited) = (Samples::starting(&totals), Vec::new());
        Box::new(Extras { samples, awaited })
    }

    /// What takes the place of a source that has failed has no baseline yet.
    #[cold]
    fn start_over(self: &Arc<Self>) {
        self.rearm();
        self.survey();
    }

    #[inline(never)]
    #[track_caller]
    fn poll_and_close(self: &Arc<Self>, step: StepId, ending: Ending) {
        let flush = || (ending != Ending::Discarded).then(|| self.flush_sources());
        let flushed = panic::catch_unwind(AssertUnwindSafe(flush));
        context::with(|context| leave(context, self.id, step));
        let read = || (ending == Ending::Ended).then(|| self.read_totals());
        match flushed.and_then(|_| panic::catch_unwind(AssertUnwindSafe(read))) {
            Ok(totals) => self.close_step(step, ending, &totals.unwrap_or_default()),
            Err(payload) => {
                self.close_step(step, Ending::Cancelled, &[]);
                panic::resume_unwind(payload);
            }
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn close_step(self: &Arc<Self>, step: StepId, mut ending: Ending, totals: &[Total]) {
        let mut recording = recording::lock();
        let mut locked = self.lock();
        let state = &mut *locked;
        let index = state.open.iter().position(|open| open.step == step);
        let (Some(index), Some(session)) = (index, &mut state.cell.session) else {
            return;
        };
        // A step that lies wholly inside `allow` has judged nothing, so it must not count.
        let allowed = state.open[index].allowed.as_ref();
        if ending == Ending::Ended && allowed.is_some_and(|it| it.limit.is_none()) {
            ending = Ending::Cancelled;
        }
        let readings = match totals {
            [] => Vec::new(),
            _ => state.open[index].extras().samples.readings(totals),
        };
        if self.judges_between {
            pause(state.open.swap_remove(index), &mut state.between);
        } else {
            remove_in_place(&mut state.open, index);
        }
        recording.add(|trace| {
            self.update_watched(session, Some(trace));
            trace.step_ended(self.id, step, ending, &readings);
        });
        let alarms = session.end(step, ending, &readings);
        let steps = session.judge.ended_steps();
        let is_early = steps <= session.judge.unjudged_steps().saturating_add(1);
        let is_now_warm = session.judge.steps_since_warm_up() == Some(0) && ending == Ending::Ended;
        if is_now_warm {
            state.phases.note(PhaseChange::Steady, steps);
        }
        let needs_survey = is_early || is_now_warm || session.notices.len() > state.notices_shown;
        let is_eventful = !(alarms.is_empty() && state.deferred.is_empty());
        let wants_stacks = session
            .wants_stacks()
            .filter(|&it| it != self.hears_driver.load(Relaxed));
        drop((locked, recording));

        let _closing = match wants_stacks {
            Some(false) => Some(ClosingWindow(self)),
            Some(true) => {
                self.take_stacks(true);
                None
            }
            None => None,
        };
        let needs_survey = needs_survey || wants_stacks.is_some();
        if keepers::are_on() && ending == Ending::Ended {
            self.scan_if_due();
        }
        let has_news = needs_survey || is_eventful || self.out_of_memory.has_happened();
        if ending != Ending::Discarded && (has_news || recording::is_on()) {
            self.after_step(ending, needs_survey, is_eventful.then_some(alarms));
        }
    }
}
