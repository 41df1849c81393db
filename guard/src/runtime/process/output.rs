//! Everything that a live guard says: on stderr, through `tracing`, or by panicking.

use std::collections::BTreeSet;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};

use super::{state, test_log};
use crate::config::{PanicHere, Settings};
use crate::report::explain::Warning;
use crate::report::text::{Counts, Emphasis, Palette, Styled, printable};
use crate::report::{Notice, Report, Violation};
use crate::sys::lock::{Lock, Tracking};
use crate::trace::words::Word;

/// A guard that starts again and again prints its notices once, among this many.
const REMEMBERED_NOTICES: usize = 256;

static PRINTED: Lock<BTreeSet<String>> = Lock::new(BTreeSet::new());

pub(crate) fn palette() -> Palette {
    Palette::of(&std::io::stderr())
}

/// Writes to stderr itself, since libtest hides `eprintln!` from a test that passes.
pub(crate) fn write(text: impl std::fmt::Display) {
    let _untracked = Tracking::FreesOnly.limit();
    let text = format!("{text}\n");
    if !test_log::relay(&text) {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

pub(crate) fn warning(text: &str) {
    let label = palette().paint(Emphasis::Warning, "gpu-guard: warning:");
    write(format_args!("{label} {}", printable(text)));
}

pub(crate) fn error(text: &str) {
    let label = palette().paint(Emphasis::Error, "gpu-guard:");
    write(format_args!("{label} {}", printable(text)));
}

pub(crate) fn print(violations: &[Violation]) {
    write(format_args!("{}\n", Styled(violations, palette())));
}

pub(crate) fn report(report: &Report) {
    write(Styled(report, palette()));
}

pub(crate) fn counts(report: &Report) {
    write(format_args!(
        "{} {}",
        palette().paint(Emphasis::Error, "gpu-guard:"),
        Counts(report)
    ));
}

/// Prints a warning unless it has been printed lately, and says whether it did.
pub(crate) fn warning_once(text: &str) -> bool {
    let mut printed = PRINTED.lock();
    if printed.len() >= REMEMBERED_NOTICES {
        printed.clear();
    }
    let is_new = printed.insert(text.to_owned());
    drop(printed);
    is_new.then(|| warning(text)).is_some()
}

pub(crate) fn notice(notice: &Notice) {
    if warning_once(&notice.message) {
        let kind = Word::Known(notice.kind);
        trace(|| tracing::warn!(target: "gpu_guard", %kind, "{}", notice.message));
    }
}

/// The payload is always plain. The panic hook is given the report in colour where that suits, which
/// takes a second panic, and so a position that does not depend on the caller.
#[track_caller]
pub(crate) fn panic(violations: &[Violation], at_attribute: Option<PanicHere>) -> ! {
    let plain = Styled(violations, Palette::Plain).to_string();
    match (at_attribute, palette()) {
        (None, _) => panic::panic_any(plain),
        (Some(panic), Palette::Plain) => panic(plain),
        (Some(panic), Palette::Colour) => {
            let painted = Styled(violations, Palette::Colour).to_string();
            let _ = panic::catch_unwind(|| panic(painted));
            panic::resume_unwind(Box::new(plain))
        }
    }
}

/// Emits an event with the typed fields of a finding, and then the given fields and message.
macro_rules! finding_event {
    ($level:ident, $violation:expr, $($rest:tt)+) => {{
        let (violation, frame) = ($violation, $violation.location());
        trace(|| {
            tracing::$level!(
                target: "gpu_guard",
                guard = violation.guard,
                check = %violation.check,
                step = violation.step,
                bytes = violation.bytes.get(),
                bytes_per_step = violation.leak.map(|leak| leak.bytes_per_step.get()),
                bytes_per_second = violation.leak.and_then(|leak| Some(leak.bytes_per_second?.get())),
                since_step = violation.leak.map(|leak| leak.since_step),
                steps_until_full = violation.leak.and_then(|leak| leak.steps_until_full),
                memory = %violation.place.memory,
                device = violation.place.device,
                file = frame.and_then(|frame| frame.file.as_ref()?.to_str()),
                line = frame.and_then(|frame| frame.line),
                $($rest)+
            );
        });
    }};
}

pub(crate) fn event(violation: &Violation) {
    finding_event!(error, violation, "{}", violation.message);
}

pub(crate) fn leak_warning(leak: &Warning) {
    let notice = leak.notice();
    warning(&notice.message);
    let kind = Word::Known(notice.kind);
    finding_event!(warn, &leak.finding, %kind, "{}", notice.message);
}

#[derive(Clone, Copy)]
pub(crate) enum PhaseChange {
    Started,
    Steady,
    Ended,
}

#[cold]
pub(crate) fn phase(settings: &Settings, phase: PhaseChange, steps: u64) {
    let (phase, message) = match phase {
        PhaseChange::Started => ("warm_up", "the warm-up begins"),
        PhaseChange::Steady => ("steady", "the warm-up is over"),
        PhaseChange::Ended => ("ended", "the guard has ended"),
    };
    let (guard, rule) = (&settings.name, settings.rules.rule);
    trace(|| tracing::info!(target: "gpu_guard", guard, phase, %rule, steps, "{message}"));
}

/// A subscriber is foreign code: its allocations are not the step's, its panic must not displace
/// the report, and its thread-locals may be gone when the thread ends.
fn trace(event: impl FnOnce()) {
    if !state::is_ending() {
        let _untracked = Tracking::FreesOnly.limit();
        let _ = panic::catch_unwind(AssertUnwindSafe(event));
    }
}
