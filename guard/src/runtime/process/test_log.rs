//! What the process of a `#[guarded_test]` learns of its guards.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use crate::report::text::{Palette, Styled};
use crate::report::{NoticeKind, Report, Violation};
use crate::sys::lock::Lock;

/// It is set only in such a process.
pub(crate) static TEST_LOG: Lock<Option<TestLog>> = Lock::new(None);

#[derive(Default)]
pub(crate) struct TestLog {
    /// The file that takes warnings to the parent, which shows them even if the test passes.
    pub warnings: PathBuf,
    pub guards: usize,
    /// Why the first guard that passed blind did, and the same of guards that a panic ended.
    pub blind: Option<String>,
    pub blind_in_panic: Option<String>,
    /// The first violations that were only printed, because their guard ended where it cannot panic.
    pub unraised: Option<String>,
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
    log.guards += 1;
    let blind = match std::thread::panicking() {
        true => &mut log.blind_in_panic,
        false => &mut log.blind,
    };
    let mut notices = report.notices.iter();
    if let Some(notice) = notices.find(|it| matches!(it.kind, NoSteadyStep | NothingWatched)) {
        blind.get_or_insert_with(|| notice.message.clone());
    }
}

pub(crate) fn could_not_panic(violations: &[Violation]) {
    if let Some(log) = &mut *TEST_LOG.lock() {
        let text = || Styled(violations, Palette::Plain).to_string();
        log.unraised.get_or_insert_with(text);
    }
}
