//! What the attributes expand to. Public only for them: none of this is part of the API.

use std::sync::Arc;

use super::Builder;
pub use super::test_process::{Expect, in_test_process};
use crate::config::PanicHere;
use crate::model::Role;
use crate::runtime::guard::LiveGuard;
pub use crate::runtime::run::lifetime::Guarded;
use crate::runtime::run::lifetime::{self, CallKind};
pub use crate::runtime::run::step::Step;
use crate::runtime::run::{end, keepers, start, ticker};
pub use crate::runtime::scope::task::Task;
use crate::runtime::scope::task::scoped;
use crate::runtime::thread::guard_set::Annotated;
use crate::sources;
use crate::sys::lock::Own;

/// One annotated function. Its address tells it from the others.
pub enum Spec {
    SteadyState(fn() -> Builder, PanicHere),
    WarmUp(fn() -> Builder, PanicHere),
}

impl Spec {
    /// Begins a step of the function's guard.
    ///
    /// # Panics
    /// If the environment or the suppressions file is invalid.
    #[inline]
    fn step(&'static self, call: CallKind) -> Step {
        Step::begin(self.guard(call))
    }

    #[inline]
    fn guard(&'static self, call: CallKind) -> Option<Arc<LiveGuard>> {
        let annotated = match self {
            Self::SteadyState(..) => Annotated::Function(std::ptr::from_ref(self).addr()),
            Self::WarmUp(..) => Annotated::WarmUp,
        };
        lifetime::guard_of(annotated, call, || self.start())
    }

    #[cold]
    fn start(&self) -> Option<Arc<LiveGuard>> {
        let (Builder(mut options), role, panic) = match *self {
            Self::SteadyState(builder, panic) => (builder(), Role::SteadyState, panic),
            Self::WarmUp(builder, panic) => (builder().warmup(u64::MAX), Role::WarmUp, panic),
        };
        options.panic = Some(panic);
        let started = start::start(options, role, sources::for_guard);
        started.unwrap_or_else(|error| panic(error.to_string()))
    }
}

/// The path of the function in whose body `item` is declared.
pub fn enclosing_function<T>(_item: T) -> &'static str {
    let path = std::any::type_name::<T>();
    path.rsplit_once("::")
        .map_or(path, |(function, _)| function)
        .trim_end_matches("::{{closure}}")
}

/// Runs a function's body as a step. Stacks are tidied by this name.
#[inline]
#[track_caller]
pub fn run_body<R>(spec: &'static Spec, body: impl FnOnce() -> R) -> R {
    spec.step(CallKind::Blocking).run(body)
}

pub fn run_async_body<F: Future>(spec: &'static Spec, body: F) -> impl Future<Output = F::Output> {
    scoped(move || spec.step(CallKind::Async), body)
}

pub fn guarded_async_body<F: Future>(body: F) -> impl Future<Output = F::Output> {
    scoped(Guarded::enter, body)
}

/// Gives an async block its return type, in a branch that never runs.
pub fn never_called<T>() -> T {
    unreachable!()
}

/// The call of a function that has `#[no_leak]`. Dropping it ends the guards within it, and then its own.
#[must_use]
pub struct NoLeak {
    _guarded: Guarded,
    _whole: Loop,
}

impl NoLeak {
    /// # Panics
    /// If the environment or the suppressions file is invalid.
    pub fn start(spec: &'static Spec) -> Self {
        let (Spec::SteadyState(builder, panic) | Spec::WarmUp(builder, panic)) = *spec;
        let Builder(mut options) = builder();
        options.panic = Some(panic);
        let started = ticker::start(options, sources::for_guard, None);
        let _whole = Loop {
            guard: Own::new(started.unwrap_or_else(|error| panic(error.to_string()))),
            ends_with_loop: true,
        };
        let _guarded = Guarded::enter();
        Self { _guarded, _whole }
    }
}

/// The guard of an annotated loop.
pub struct Loop {
    guard: Own<Option<Arc<LiveGuard>>>,
    ends_with_loop: bool,
}

impl Loop {
    pub fn start(spec: &'static Spec) -> Self {
        Self {
            guard: Own::new(spec.start()),
            ends_with_loop: true,
        }
    }

    /// Under `no_leak`, all the runs of a loop within one `#[guarded]` call have one guard.
    pub fn resume(spec: &'static Spec) -> Self {
        match lifetime::is_in_guarded_call() {
            true => Self {
                guard: Own::new(spec.guard(CallKind::Blocking)),
                ends_with_loop: false,
            },
            false => Self::start(spec),
        }
    }

    #[inline]
    pub fn step(&self) -> Step {
        Step::begin((*self.guard).clone())
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        match &*self.guard {
            Some(guard) if self.ends_with_loop => end::end_unread(guard).raise(),
            Some(guard) => keepers::scan_after_loop(guard),
            None => {}
        }
    }
}
