//! The guards of the annotated functions that were called in one scope.

use std::sync::Arc;

use crate::report::Report;
use crate::runtime::guard::LiveGuard;
use crate::runtime::process::output;
use crate::sys::lock::Lock;

/// Async functions outside any `#[guarded]` call move between threads, so their guards are here.
pub(crate) static ASYNC_GUARDS: Lock<GuardSet> = Lock::new(GuardSet::new());

#[derive(Default)]
pub(crate) struct GuardSet {
    /// `None` where the environment has switched guards off.
    pub guards: Vec<(Annotated, Option<Arc<LiveGuard>>)>,
    /// `Some` for a `collect`.
    pub reports: Option<Vec<UnreadReport>>,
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
        }
    }

    #[inline]
    pub fn find(&self, annotated: Annotated) -> Option<Option<Arc<LiveGuard>>> {
        let (_, guard) = self.guards.iter().find(|(known, _)| *known == annotated)?;
        Some(guard.clone())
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
