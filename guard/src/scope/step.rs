//! Opening and closing a step.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::context::{self, Context, Frame};
use super::core::{Core, Open, State};
use super::{backlog, emit, journal, out_of_memory};
use crate::engine::{GuardId, StepId, push_in_place};
use crate::{OnViolation, Reach, Threads, watch};

/// The steps after the warm-up in which the driver's pool is checked for refills.
const PROBED_STEPS: u64 = 8;

/// An open step. Dropping it ends the step and judges it, which may panic.
///
/// Its frame on the thread holds the guard, since a second reference would slow every step.
#[must_use]
pub struct Step(Option<(GuardId, StepId)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Ended,
    /// Its future was dropped, its guard ended first, or all of it was allowed.
    Cancelled,
    /// It turned out to be no step: a loop's last look at its iterator or condition.
    Discarded,
}

impl Step {
    /// Opens a step, unless guards are off, or the guard is in a step on this thread already: a
    /// function that calls itself takes one step.
    #[inline]
    pub(super) fn begin(guard: Option<Arc<Core>>) -> Self {
        let Some(guard) = guard else {
            return Self(None);
        };
        let step = context::with(|context| {
            if context.steps().any(|(open, _)| open.id == guard.id)
                && is_still_open(&guard, context)
            {
                return None;
            }
            // The outer step's batch may end a block of this guard's, whose free went unseen.
            if let Some((outer, _)) = context.steps().next() {
                backlog::settle_for(outer);
            }
            context.has_had_guard = true;
            let task = context.tasks().next();
            let reach = match guard.settings.threads {
                Threads::All => Reach::All,
                Threads::Auto if context.leads && task.is_none() => Reach::Unguarded,
                _ => Reach::Current,
            };
            let extras = guard.meters.begin(&guard, context, reach);
            let mut turn = journal::turn();
            guard.begin_epoch();
            let mut state = guard.state.lock();
            let judge = state.judge.as_mut()?;
            let step = judge.begin();
            watch::probe_refills(
                judge
                    .steps_since_warm_up()
                    .is_some_and(|steps| steps < PROBED_STEPS),
            );
            let allowance = context
                .allowances()
                .find(|allowance| guard.id <= allowance.newest);
            let (thread, allowed) = (Some(context.key), allowance.map(|it| it.reason.clone()));
            push_in_place(&mut state.open, || Open {
                step,
                thread,
                task,
                reach,
                allowed,
                extras,
            });
            if reach > state.reach {
                state.reach = reach;
                guard.reach_out();
            }
            turn.step_began(&guard, step, reach);
            drop(state);
            drop(turn);
            let id = guard.id;
            push_in_place(&mut context.frames, || Frame::Step(guard, step));
            Some((id, step))
        });
        Self(step.flatten())
    }

    /// Runs `work` as the step. Its result is bound before the verdict, so that a panic drops it.
    #[inline]
    #[track_caller]
    pub(super) fn run<R>(mut self, work: impl FnOnce() -> R) -> R {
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
    pub(super) fn close(&mut self, mut ending: Ending, owner: Option<&Arc<Core>>) {
        let Some((id, step)) = self.0.take() else {
            return;
        };
        let is_it = |frame: &Frame| matches!(frame, Frame::Step(guard, it) if (guard.id, *it) == (id, step));
        let leave = |context: &mut Context| match context.remove(is_it) {
            Some(Frame::Step(guard, _)) => Some(guard),
            _ => None,
        };
        watch::probe_refills(false);
        // The user's flush belongs to the step, so a guard that has one leaves the thread after it.
        let left = context::with(|context| {
            if context.cancelling && ending == Ending::Ended {
                ending = Ending::Cancelled;
            }
            match context.frames.iter().rfind(|frame| is_it(frame)) {
                Some(Frame::Step(guard, _)) if guard.meters.has_hooks() => Some(guard.clone()),
                _ => leave(context),
            }
        });
        let Some(guard) = left.flatten().or_else(|| owner.cloned()) else {
            return;
        };
        if guard.meters.has_hooks() {
            let flush = || (ending != Ending::Discarded).then(|| guard.meters.flush());
            let flushed = panic::catch_unwind(AssertUnwindSafe(flush));
            context::with(leave);
            if let Err(payload) = flushed {
                guard.close(step, Ending::Cancelled);
                panic::resume_unwind(payload);
            }
        }
        if ending != Ending::Ended || !guard.close_if_quiet(step) {
            guard.close(step, ending);
        }
    }
}

impl Drop for Step {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

/// Whether the guard's step on this thread is open. One that a boundary began here and ended on
/// another thread has left its frame behind, which this removes.
#[cold]
fn is_still_open(guard: &Core, context: &mut Context) -> bool {
    let mut state = guard.state.lock();
    context.frames.retain(|frame| !matches!(frame, Frame::Step(it, step) if it.id == guard.id && state.open(*step).is_none()));
    context.steps().any(|(open, _)| open.id == guard.id)
}

impl Core {
    /// Ends a steady step in which nothing at all happened, which is what a healthy loop's are like.
    #[inline]
    fn close_if_quiet(&self, step: StepId) -> bool {
        if !self.meters.is_empty() || journal::is_open() || self.out_of_memory.has_failed() {
            return false;
        }
        backlog::settle_for(self);
        let state = &mut *self.state.lock();
        let is_quiet = matches!(&state.open[..], [only] if only.step == step && only.allowed.is_none())
            && state.deferred.is_empty()
            && state.notices.len() == state.notices_shown
            && state
                .judge
                .as_mut()
                .is_some_and(|judge| judge.end_if_quiet(step));
        if is_quiet {
            state.open.clear();
        }
        is_quiet
    }

    #[track_caller]
    pub(super) fn close(self: &Arc<Self>, step: StepId, ending: Ending) {
        backlog::settle_for(self);
        let totals = if ending == Ending::Ended {
            self.meters.read()
        } else {
            Vec::new()
        };
        let mut turn = journal::turn();
        let mut locked = self.state.lock();
        let State {
            judge: Some(judge),
            open,
            docket,
            deferred,
            notices,
            notices_shown,
            ..
        } = &mut *locked
        else {
            return;
        };
        let Some(index) = open.iter().position(|open| open.step == step) else {
            return;
        };
        let closed = open.swap_remove(index);
        // A step that lies wholly inside `allow` has judged nothing, so it must not count.
        let ending = if ending == Ending::Ended && closed.allowed.is_some() {
            Ending::Cancelled
        } else {
            ending
        };
        let readings = closed
            .extras
            .map(|extras| extras.samples)
            .unwrap_or_default()
            .readings(&totals);
        turn.step_closed(self, step, ending, &readings);
        let mut findings = match ending {
            Ending::Ended => judge.end(step, &readings),
            Ending::Cancelled | Ending::Discarded => judge.abandon(step),
        };
        if ending == Ending::Discarded {
            return;
        }
        if self.settings.on_violation != OnViolation::Panic {
            findings.retain(|finding| !docket.count_repeat(finding));
        }
        let (ended, since_warm_up) = (judge.ended_steps(), judge.steps_since_warm_up());
        let is_early = ended <= judge.unjudged_steps().saturating_add(1);
        let is_eventful = !(findings.is_empty() && deferred.is_empty());
        let has_news = notices.len() > *notices_shown;
        drop(locked);
        drop(turn);

        if ending == Ending::Ended && since_warm_up == Some(0) {
            emit::phase(self, emit::Phase::Steady, ended);
        }
        if is_early || has_news {
            self.take_stock();
        }
        out_of_memory::explain(self);
        journal::catch_up();
        if is_eventful {
            self.rule_on(&findings, ending == Ending::Ended);
        }
    }
}
