//! What the public handles hold with the guard on. `inert.rs` is its twin for the guard off.

use std::sync::Arc;

use crate::config::{ConfigError, Options};
use crate::model::{Ending, Role};
use crate::report::{Report, Stats};
use crate::runtime::guard::LiveGuard;
use crate::runtime::ledger::backlog;
use crate::runtime::process::remainders::for_the_program;
pub(super) use crate::runtime::run::lifetime::collect;
pub(super) use crate::runtime::run::stats::stats;
use crate::runtime::run::step::Step;
use crate::runtime::run::{self, end, start};
pub(super) use crate::runtime::scope::adopt::Adoption;
pub(super) use crate::runtime::scope::allow::{allow, allow_async, allow_up_to};
use crate::runtime::scope::{Entered, task};
use crate::runtime::thread::context::{Scope, UserHook};
use crate::session::Audience;
use crate::sources;
use crate::sys::lock::Own;

pub(super) struct GuardImpl {
    /// `None` where the environment has switched guards off.
    guard: Own<Option<Arc<LiveGuard>>>,
    /// The step that the last boundary opened.
    open: Option<Step>,
}

impl GuardImpl {
    pub fn start(options: Options) -> Result<Self, ConfigError> {
        let guard = start::start(options, Role::SteadyState, sources::for_guard)?;
        let guard = Own::new(guard.inspect(|guard| guard.announce()));
        Ok(Self { guard, open: None })
    }

    #[inline]
    pub fn begin(&self) -> Step {
        Step::begin((*self.guard).clone())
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
        backlog::close();
        self.guard.iter().for_each(|guard| guard.rearm());
    }

    pub fn stats(&self) -> Stats {
        for_the_program(
            self.guard
                .as_ref()
                .and_then(run::stats::of)
                .unwrap_or_default(),
        )
    }

    #[track_caller]
    pub fn finish(mut self) -> Report {
        self.close_open(Ending::Discarded);
        let ended = (self.guard.as_ref()).and_then(|guard| end::end(guard, Audience::Reader));
        let (report, failure) = ended.unwrap_or_default();
        failure.raise();
        for_the_program(report)
    }

    #[track_caller]
    fn close_open(&mut self, ending: Ending) {
        if let Some(mut step) = self.open.take() {
            step.close(ending, self.guard.as_ref());
        }
    }
}

impl Drop for GuardImpl {
    fn drop(&mut self) {
        self.close_open(Ending::Discarded);
        if let Some(guard) = &*self.guard {
            end::end_unread(guard).raise();
        }
    }
}

/// Offers a hook to the guards that start on this thread, and keeps it alive for them.
pub(super) struct HookImpl {
    _offer: Entered,
    _hook: Arc<UserHook>,
}

impl HookImpl {
    pub fn gauge(name: &str, read: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self::new(UserHook::Gauge(name.to_owned(), Box::new(read)))
    }

    pub fn flush(flush: impl Fn() + Send + Sync + 'static) -> Self {
        Self::new(UserHook::Flush(Box::new(flush)))
    }

    fn new(hook: UserHook) -> Self {
        let _hook = Arc::new(hook);
        let _offer = Entered::new(|key| Scope::Hook(key, Arc::downgrade(&_hook)));
        sources::hooks::share(&_hook);
        Self { _offer, _hook }
    }
}
