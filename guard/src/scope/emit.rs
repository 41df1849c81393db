//! Everything that a live guard says: on stderr, through `tracing`, or by panicking.

use std::collections::BTreeSet;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};

use super::core::Core;
use super::{context, isolate};
use crate::report::text::{Counts, Ink, Painted, Palette};
use crate::sync::{Lock, Sight};
use crate::trace::words::Word;
use crate::{Notice, Report, Violation};

/// A guard that starts again and again prints its notices once, among this many.
const REMEMBERED_NOTICES: usize = 256;

pub(super) fn palette() -> Palette {
    Palette::of(&std::io::stderr())
}

/// Writes to stderr itself, since libtest hides `eprintln!` from a test that passes.
pub(super) fn write(text: impl std::fmt::Display) {
    let _quiet = Sight::FreesOnly.limit();
    let text = format!("{text}\n");
    if !isolate::relay(&text) {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

pub(super) fn print(violations: &[Violation]) {
    write(format_args!("{}\n", Painted(violations, palette())));
}

pub(super) fn report(report: &Report) {
    write(Painted(report, palette()));
}

pub(super) fn counts(report: &Report) {
    write(format_args!(
        "{} {}",
        palette().paint(Ink::Error, "gpu-guard:"),
        Counts(report)
    ));
}

pub(super) fn notice(notice: &Notice) {
    static PRINTED: Lock<BTreeSet<String>> = Lock::new(BTreeSet::new());
    let mut printed = PRINTED.lock();
    if printed.len() >= REMEMBERED_NOTICES {
        printed.clear();
    }
    let is_new = printed.insert(notice.message.clone());
    drop(printed);
    if is_new {
        write(format_args!(
            "{} {}",
            palette().paint(Ink::Warning, "gpu-guard: warning:"),
            notice.message
        ));
        trace(
            || tracing::warn!(target: "gpu_guard", kind = %Word(notice.kind), "{}", notice.message),
        );
    }
}

/// The panic hook is given the report in colour where that suits; the payload is always plain.
#[track_caller]
pub(super) fn panic(violations: &[Violation]) -> ! {
    let plain = Painted(violations, Palette::Plain).to_string();
    if palette() == Palette::Plain {
        panic::panic_any(plain);
    }
    let painted = Painted(violations, Palette::Colour).to_string();
    let _ = panic::catch_unwind(|| panic::panic_any(painted));
    panic::resume_unwind(Box::new(plain))
}

pub(super) fn event(violation: &Violation) {
    let frame = violation.location();
    trace(|| {
        tracing::error!(
            target: "gpu_guard",
            guard = violation.guard,
            check = %violation.check,
            step = violation.step,
            bytes = violation.bytes.get(),
            memory = %violation.place.memory,
            device = violation.place.device,
            file = frame.and_then(|frame| frame.file.as_ref()?.to_str()),
            line = frame.and_then(|frame| frame.line),
            "{}", violation.message
        );
    });
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Started,
    Steady,
    Ended,
}

#[cold]
pub(super) fn phase(guard: &Core, phase: Phase, steps: u64) {
    let (phase, message) = match phase {
        Phase::Started => ("warm_up", "the warm-up begins"),
        Phase::Steady => ("steady", "the warm-up is over"),
        Phase::Ended => ("ended", "the guard has ended"),
    };
    let (guard, rule) = (&guard.settings.name, guard.settings.rules.rule);
    trace(|| tracing::info!(target: "gpu_guard", guard, phase, %rule, steps, "{message}"));
}

/// A subscriber is foreign code: its allocations are not the step's, its panic must not displace
/// the report, and its thread-locals may be gone when the thread ends.
fn trace(event: impl FnOnce()) {
    if !context::is_ending() {
        let _quiet = Sight::FreesOnly.limit();
        let _ = panic::catch_unwind(AssertUnwindSafe(event));
    }
}
