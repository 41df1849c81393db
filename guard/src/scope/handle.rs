//! What the public `Guard` holds.

use std::future::Future;
use std::sync::Arc;

use super::core::{Core, Role};
use super::step::{Ending, Step};
use super::{backlog, emit, journal, task};
use crate::{Builder, ConfigError, Report};

pub(crate) struct Handle {
    /// `None` where the environment has switched guards off.
    guard: Option<Arc<Core>>,
    /// The step that the last boundary opened.
    open: Option<Step>,
}

impl Handle {
    pub fn start(builder: Builder) -> Result<Self, ConfigError> {
        Core::start(builder, Role::Judge).map(|guard| Self { guard, open: None })
    }

    #[inline]
    pub fn begin(&self) -> Step {
        Step::begin(self.guard.clone())
    }

    #[inline]
    #[track_caller]
    pub fn step<R>(&self, work: impl FnOnce() -> R) -> R {
        self.begin().run(work)
    }

    pub fn step_async<F: Future>(&self, work: F) -> impl Future<Output = F::Output> {
        task::scoped(|| self.begin(), work)
    }

    #[track_caller]
    pub fn boundary(&mut self) {
        self.close_open(Ending::Ended);
        self.open = Some(self.begin());
    }

    pub fn rearm(&self) {
        let Some(guard) = &self.guard else { return };
        backlog::settle_for(guard);
        let mut turn = journal::turn();
        let steps = guard.state.lock().judge.as_mut().map(|judge| {
            turn.rearmed(guard);
            judge.rearm();
            judge.ended_steps()
        });
        drop(turn);
        emit::phase(guard, emit::Phase::Started, steps.unwrap_or(0));
    }

    pub fn finish(mut self) -> Report {
        self.close_open(Ending::Discarded);
        self.guard
            .take()
            .and_then(|guard| guard.end())
            .unwrap_or_default()
    }

    #[track_caller]
    fn close_open(&mut self, ending: Ending) {
        if let Some(mut step) = self.open.take() {
            step.close(ending, self.guard.as_ref());
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close_open(Ending::Discarded);
        if let Some(guard) = &self.guard {
            guard.end_unclaimed();
        }
    }
}
