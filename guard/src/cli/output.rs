//! What a command prints and returns.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::report::text::printable;

/// What a command found, as its exit code.
pub(super) enum Outcome {
    Clean,
    Faulty,
    /// The status of a program that it has run.
    #[cfg(target_os = "linux")]
    Passed(u8),
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Clean => Self::SUCCESS,
            Outcome::Faulty => 1.into(),
            #[cfg(target_os = "linux")]
            Outcome::Passed(status) => status.into(),
        }
    }
}

impl Outcome {
    pub fn clean_if(is_clean: bool) -> Self {
        if is_clean { Self::Clean } else { Self::Faulty }
    }
}

pub(super) type Error = Box<dyn std::error::Error>;

pub(super) fn remark(text: impl Display) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "gpu-guard: {text}");
}

/// A warning may quote a file's name, which must not reach the terminal as commands.
pub(super) fn warn(text: impl AsRef<str>) {
    remark(format_args!("warning: {}", printable(text.as_ref())));
}

/// Writes to stdout, and says whether anyone still reads it. `| head` is no error.
pub(super) fn print(text: impl Display) -> Result<bool, Error> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write to stdout: {error}").into()),
    }
}

/// Prints indented JSON or else text.
pub(super) fn print_as(
    is_json: bool,
    value: &impl serde::Serialize,
    text: impl Display,
) -> Result<bool, Error> {
    match is_json {
        true => print(serde_json::to_string_pretty(value)? + "\n"),
        false => print(text),
    }
}

/// Cuts the middle, since a path says most at its end and a name at its start.
pub(super) fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(most / 2);
    let tail = text.ceil_char_boundary(text.len() - most / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}
