//! Runs a framework's example as a user would, for that example's tests.

#[allow(dead_code, reason = "the examples need only `run`")]
#[path = "../../tests/src/child.rs"]
mod child;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use child::Ran;

/// The program that Cargo built at `built`, or its copy in the test binary's folder or the one above.
fn find(built: &str) -> PathBuf {
    let built = Path::new(built);
    let tests = std::env::current_exe().unwrap();
    let folders = tests.ancestors().skip(1).take(2);
    let mut copies = folders.map(|folder| folder.join(built.file_name().unwrap()));
    copies.find(|copy| copy.is_file()).unwrap_or(built.into())
}

/// Runs a program. Of the variables that change a verdict or its text, it gets only those given.
pub fn run(built: &str, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(find(built));
    command.args(arguments.split_whitespace());
    child::run(command.envs(variables.iter().copied()))
}

/// Runs a program under `gpu-guard run`, which must lie beside it or on `PATH`.
#[allow(dead_code, reason = "only a program without the guard needs it")]
pub fn run_injected(built: &str, arguments: &str) -> Ran {
    let mut command = Command::new(find("gpu-guard"));
    command.args(["run", "--"]).arg(find(built));
    child::run(command.args(arguments.split_whitespace()))
}

impl Ran {
    /// Asserts that it succeeded with neither an alarm nor a warning.
    #[track_caller]
    pub fn assert_silent(&self) {
        assert_eq!((self.code, &*self.stderr), (Some(0), ""), "{}", self.stdout);
    }

    /// Asserts that it panicked with a report that holds each phrase.
    #[track_caller]
    pub fn assert_fails(&self, phrases: &[&str]) {
        assert_eq!(self.code, Some(101), "{}{}", self.stdout, self.stderr);
        assert_says(&self.stderr, phrases);
    }
}

/// Asserts that the text holds each phrase, however its lines are wrapped.
#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(unwrapped.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}
