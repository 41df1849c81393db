//! Flushes a guard's sources and reads their totals. This runs the user's code, so hold no lock.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;

use super::live::LiveGuard;
use super::source::{MemorySource, Total};
use crate::model::OnViolation;
use crate::report::notices;
use crate::session::Event;
use crate::sys::lock::Tracking;

pub(crate) fn flush(guard: &LiveGuard) {
    poll(guard, |source| source.flush());
}

pub(crate) fn read_totals(guard: &LiveGuard) -> Vec<Total> {
    let (_untracked, mut totals) = (Tracking::Foreign.limit(), Vec::new());
    poll(guard, |source| totals.extend(source.read()));
    totals
}

/// A guard that only warns must not end the program, so it gives up a source that panics. So does one
/// that polls on a thread of its own.
fn poll(guard: &LiveGuard, mut work: impl FnMut(&dyn MemorySource)) {
    for (source, is_given_up) in guard.sources.working() {
        let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(source))) else {
            continue;
        };
        if guard.settings.on_violation != OnViolation::Warn && !guard.settings.rules.finds_steps {
            panic::resume_unwind(payload);
        }
        is_given_up.store(true, Relaxed);
        let gauge = source.describe_all(&guard.settings.rules).pop();
        let notice = notices::hook_panicked(&guard.settings.name, gauge);
        guard.feed().send(Event::Noticed(&notice));
    }
}
