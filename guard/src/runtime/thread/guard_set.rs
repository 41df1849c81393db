//! The guards of the annotated functions that were called in one scope.

use std::sync::Arc;

use crate::report::Report;
use crate::runtime::guard::LiveGuard;
use crate::runtime::process::{Key, output};
use crate::sys::lock::Lock;

/// The guards that belong to no one thread: those of async functions, and those that a function has for
/// all its threads.
pub(crate) static SHARED: Lock<Shared> = Lock::new(Shared {
    process: GuardSet::new(),
    calls: Vec::new(),
});

pub(crate) struct Shared {
    process: GuardSet,
    /// The `#[guarded]` calls that enclose the other threads and tasks too, innermost last.
    pub calls: Vec<EnclosingCall>,
}

pub(crate) struct EnclosingCall {
    pub key: Key,
    pub guards: GuardSet,
    /// Whether another thread has started a guard of its own within it.
    pub has_guards_on_threads: bool,
}

impl Shared {
    /// The set of a call, or with `None` the innermost.
    pub fn set(&mut self, call: Option<Key>) -> &mut GuardSet {
        let mut calls = self.calls.iter_mut();
        let found = calls.rfind(|it| call.is_none_or(|call| call == it.key));
        found.map_or(&mut self.process, |it| &mut it.guards)
    }

    pub fn warm_up(&self) -> Option<Arc<LiveGuard>> {
        let sets = self.calls.iter().rev().map(|it| &it.guards);
        sets.chain([&self.process]).find_map(GuardSet::warm_up)
    }
}

#[derive(Default)]
pub(crate) struct GuardSet {
    /// `None` where the environment has switched guards off.
    pub guards: Vec<(Annotated, Option<Arc<LiveGuard>>)>,
    /// `Some` for a `collect`.
    pub reports: Option<Vec<UnreadReport>>,
    /// Set for a `#[guarded]` call that is among [`Shared::calls`].
    pub call: Option<Key>,
}

/// What a guard is the guard of. All `#[warm_up]` functions of a scope share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Annotated {
    WarmUp,
    /// With an address that no other function has.
    Function(usize),
}

impl GuardSet {
    pub const fn new() -> Self {
        Self {
            guards: Vec::new(),
            reports: None,
            call: None,
        }
    }

    #[inline]
    pub fn find(&self, annotated: Annotated) -> Option<Option<Arc<LiveGuard>>> {
        let (_, guard) = self.guards.iter().find(|(known, _)| *known == annotated)?;
        Some(guard.clone())
    }

    pub fn into_guards(self) -> impl Iterator<Item = Arc<LiveGuard>> {
        self.guards.into_iter().filter_map(|(_, guard)| guard)
    }

    pub fn warm_up(&self) -> Option<Arc<LiveGuard>> {
        self.find(Annotated::WarmUp).flatten()
    }
}

/// A report on its way to the user. If it is dropped instead, it prints the violations that it alone holds.
pub(crate) struct UnreadReport {
    pub report: Report,
    pub collects: bool,
}

impl Drop for UnreadReport {
    fn drop(&mut self) {
        if self.collects && !self.report.violations.is_empty() {
            output::report(&self.report);
        }
    }
}
