//! What the process of a `#[guarded_test]` learns of its guards.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use crate::report::{NoticeKind, Report};
use crate::sys::lock::Lock;

/// It is set only in such a process.
pub(crate) static TEST_LOG: Lock<Option<TestLog>> = Lock::new(None);

#[derive(Default)]
pub(crate) struct TestLog {
    /// The file that takes warnings to the parent, which shows them even if the test passes.
    pub warnings: PathBuf,
    /// By the guards' names: why the first of that name passed blind, or `None` if any did not.
    pub guards: BTreeMap<String, Option<Blind>>,
    /// The first report that could not panic, or whose panic was on another thread or task.
    pub unraised: Option<String>,
}

pub(crate) struct Blind {
    pub cause: String,
    /// Whether a panic ended the guard.
    pub is_in_panic: bool,
}

/// Passes text to the test's parent, and says whether that worked.
pub(super) fn relay(text: &str) -> bool {
    TEST_LOG.lock().as_ref().is_some_and(|log| {
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(&log.warnings);
        file.and_then(|mut it| it.write_all(text.as_bytes()))
            .is_ok()
    })
}

pub(crate) fn guard_ended(report: &Report) {
    use NoticeKind::{NoSteadyStep, NothingWatched};

    let Some(log) = &mut *TEST_LOG.lock() else {
        return;
    };
    let mut notices = report.notices.iter();
    let cause = notices.find(|it| matches!(it.kind, NoSteadyStep | NothingWatched));
    let blind = cause.map(|notice| Blind {
        cause: notice.message.clone(),
        is_in_panic: std::thread::panicking(),
    });
    // Among the guards that a function has on a pool's threads, some may get few steps.
    let has_judged = blind.is_none();
    let first = log.guards.entry(report.name.clone()).or_insert(blind);
    first.take_if(|_| has_judged);
}

/// Fails the test with a report, and says whether there is a test.
pub(crate) fn fail(report: impl FnOnce() -> String) -> bool {
    let mut log = TEST_LOG.lock();
    log.as_mut()
        .map(|it| it.unraised.get_or_insert_with(report))
        .is_some()
}
