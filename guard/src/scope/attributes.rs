//! What the attributes expand to. Public only for them: none of this is part of the API.

use super::core::Role;
use super::handle::Handle;
pub use super::isolate::{Expect, isolated};
pub use super::run::Guarded;
use super::run::{self, Call};
pub use super::step::Step;
pub use super::task::Task;
use super::task::scoped;
use crate::Builder;

/// One annotated function. Its address tells it from the others.
pub enum Spec {
    SteadyState(fn() -> Builder),
    WarmUp(fn() -> Builder),
}

impl Spec {
    #[inline]
    pub(super) fn role(&self) -> Role {
        match self {
            Self::SteadyState(_) => Role::Judge,
            Self::WarmUp(_) => Role::WarmUp,
        }
    }

    pub(super) fn builder(&self) -> Builder {
        match self {
            Self::SteadyState(builder) => builder(),
            Self::WarmUp(builder) => builder().warmup(u64::MAX),
        }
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
    Step::begin(run::guard_of(spec, Call::Blocking)).run(body)
}

pub fn run_async_body<F: Future>(spec: &'static Spec, body: F) -> impl Future<Output = F::Output> {
    scoped(move || Step::begin(run::guard_of(spec, Call::Async)), body)
}

pub fn guarded_async_body<F: Future>(body: F) -> impl Future<Output = F::Output> {
    scoped(Guarded::enter, body)
}

/// Gives an async block its return type, in a branch that never runs.
pub fn never_called<T>() -> T {
    unreachable!()
}

/// The guard of an annotated loop.
pub struct Loop(Handle);

impl Loop {
    #[track_caller]
    pub fn start(builder: Builder) -> Self {
        Self(builder.build().0)
    }

    #[inline]
    pub fn step(&self) -> Step {
        self.0.begin()
    }
}
