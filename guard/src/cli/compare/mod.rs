//! `gpu-guard compare`.
//!
//! Each side is read as a `run`. `pairing` finds what the two have in common, `comparison` judges
//! that against the `tolerance` and what `timing` explains, and `render` prints it.

mod comparison;
mod pairing;
mod render;
mod run;
mod timing;
mod tolerance;

use std::io;
use std::path::{Path, PathBuf};

use self::comparison::{Comparison, Verdict};
use self::render::Markdown;
use self::tolerance::Tolerance;
use super::output::{Error, Outcome, print, print_as};
use crate::report::text::{Palette, Styled};

/// Compares two runs' peak, bytes kept and allocations a step, and fails if they have risen or NEW has
/// a violation
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(super) struct Arguments {
    /// The baseline: a trace, a folder of them, or what `report --baseline` or `report --json` gave
    old: PathBuf,

    /// The run to judge, in any of those forms; `-` is stdin
    new: PathBuf,

    /// How far a statistic may rise: 10%, 64MiB, or for one statistic peak=2%, kept=1MiB or allocations=3.
    /// May be repeated [default: 5% for bytes, and half an allocation a step]
    #[arg(long, value_name = "[STATISTIC=]AMOUNT", allow_hyphen_values = true)]
    tolerance: Vec<Tolerance>,

    /// Let the statistics alone decide, even if NEW has violations
    #[arg(long)]
    allow_violations: bool,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Print Markdown instead of text, for a pull request or a job's summary
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

const EXIT_CODES: &str = "Exit codes: 0 nothing has risen past the tolerance; 1 something has, or \
                          NEW has a violation; 2 a run cannot be read, or NEW is incomplete or lacks \
                          part of what OLD has.";

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        if self.old == Path::new("-") && self.new == self.old {
            return Err("only one of the two runs can come from stdin".into());
        }
        let (old, new) = (run::read(&self.old)?, run::read(&self.new)?);
        let comparison = Comparison::new(&old, &new, &self.tolerance, self.allow_violations);
        let text = Styled(&comparison, Palette::of(&io::stdout()));
        match self.markdown {
            true => print(Markdown(&comparison))?,
            false => print_as(self.json, &comparison, text)?,
        };
        if comparison.verdict == Verdict::Incomplete {
            let gap = &comparison.gaps[0];
            return Err(format!("the runs cannot be compared in full: {gap}").into());
        }
        Ok(Outcome::clean_if(comparison.verdict == Verdict::Passed))
    }
}
