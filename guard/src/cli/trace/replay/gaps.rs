//! What a trace lacks of its run, and the warnings that say so.

use std::collections::BTreeMap;

use crate::cli::trace::process::Process;
use crate::model::{Size, Source};
use crate::report::Violation;
use crate::report::text::plural;
use crate::trace::format::{Dropped, Watching};
use crate::trace::words::{Spelling, Word};

#[derive(Default)]
pub(super) struct Gaps {
    pub exited: bool,
    /// The process's exit status. Zero if it is not known.
    pub status: i32,
    /// Whether a panic ended one of its guards.
    pub has_unwound: bool,
    /// What would be leaks, had the run ended where its trace stops.
    pub growing: Vec<Violation>,
    /// The size at which the file was full.
    pub limit: Option<Size>,
    pub dropped: Dropped,
    /// The step of the last violation that panicked.
    pub panicked_at: Option<u64>,
    /// The line that is cut short.
    pub cut: Option<u64>,
    /// A kind of record that is not known, and how many such records there are.
    pub skipped: Option<(String, u64)>,
    /// The first word of each kind that is not known, and whether verdicts depend on any of them.
    unknown: BTreeMap<&'static str, String>,
    is_partly_unjudged: bool,
}

impl Gaps {
    /// The value of a word that a verdict does not depend on.
    pub fn optional<T: Spelling>(&mut self, word: Word<T>) -> Option<T> {
        match word {
            Word::Known(value) => return Some(value),
            Word::Unknown(word) => self.unknown.entry(T::KIND).or_insert(word.into()),
        };
        None
    }

    /// The value of a word without which part of the run cannot be judged again.
    pub fn needed<T: Spelling>(&mut self, word: Word<T>) -> Option<T> {
        let value = self.optional(word);
        self.is_partly_unjudged |= value.is_none();
        value
    }

    pub fn source(&mut self, source: Watching) -> Option<Source> {
        let note = |word| _ = self.unknown.entry("source").or_insert(word);
        source.try_into().map_err(note).ok()
    }

    /// Whether the trace has every event up to the process's exit.
    pub fn reaches_the_exit(&self) -> bool {
        self.exited && self.limit.is_none()
    }

    /// How the program failed, unless it was of a violation.
    fn own_failure(&self) -> Option<String> {
        match self.status {
            _ if self.panicked_at.is_some() => None,
            _ if self.has_unwound => Some("a panic of the program's own ended a guard".to_owned()),
            0 => None,
            status => Some(format!("the program exited with status {status}")),
        }
    }

    /// `is_judged_anew` says that options replace the recorded ones.
    pub fn tell(self, process: &mut Process, is_judged_anew: bool) {
        // Under the recorded options the panic is the verdict. Under others the run might have gone on.
        let panicked_at = self.panicked_at.filter(|_| is_judged_anew);
        let failure = self.own_failure();
        let is_whole = self.reaches_the_exit() && self.cut.is_none() && failure.is_none();
        process.complete = is_whole && panicked_at.is_none() && !self.is_partly_unjudged;
        process.dropped += u64::from(self.dropped.violations);

        let mut warn = |warning: String| process.warnings.push(warning);
        if let Some(failure) = failure {
            warn(format!("{failure}, so the run may have stopped early"));
        }
        if let Some(step) = panicked_at {
            warn(format!(
                "the run stopped at step {step}, where a violation panicked, unless it caught the \
                 panic; to judge all of it with other options, record it with `GPU_GUARD=warn`"
            ));
        }
        if let Some(limit) = self.limit {
            warn(format!(
                "the trace reached its limit of {limit}, so later steps are not judged again; \
                 `GPU_GUARD_TRACE_LIMIT` sets the limit"
            ));
            if is_judged_anew {
                warn(
                    "the steps after the limit, and any violations in them, were judged under the \
                     recorded options and not the given ones"
                        .to_owned(),
                );
            }
        }
        let at_least = if self.exited { "" } else { "at least " };
        for (count, what) in [
            (process.dropped, "violation"),
            (self.dropped.out_of_memory.into(), "failed allocation"),
        ] {
            if count > 0 {
                let count = plural(count, what);
                warn(format!(
                    "the text of {at_least}{count} after the limit was dropped"
                ));
            }
        }
        match self.cut {
            Some(line) => warn(format!(
                "line {line} is cut short, as by a kill or a full disk; the rest was read"
            )),
            None if self.exited || self.limit.is_some() => {}
            None => warn(
                "the trace stops before the process's exit: it was killed, or still runs"
                    .to_owned(),
            ),
        }
        for growth in &self.growing {
            let (guard, bytes, place) = (&growth.guard, growth.bytes, growth.place);
            let line = growth
                .location()
                .map_or(String::new(), |it| format!(" at {it}"));
            warn(format!(
                "`{guard}` had gained {bytes} on {place}{line}, and was still gaining where the \
                 trace stops. Only a whole run can tell whether that is a leak"
            ));
        }
        let quoted = |word: &str| word.escape_debug().take(40).collect::<String>();
        if let Some((kind, count)) = self.skipped {
            let (count, kind) = (plural(count, "record"), quoted(&kind));
            warn(format!(
                "skipped {count} that this gpu-guard does not know, such as `{kind}`"
            ));
        }
        for (kind, word) in self.unknown {
            warn(format!(
                "this gpu-guard does not know the {kind} `{}`, and passes over it; any violations \
                 that depend on it are shown as they were recorded. Update gpu-guard",
                quoted(&word)
            ));
        }
    }
}
