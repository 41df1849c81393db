//! Runs a framework's example as a user would, for that example's tests.

use std::path::Path;
use std::process::Command;

/// How a run ended, and what it printed.
pub struct Ran {
    code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the program that Cargo built at `built`, or its copy in the test binary's folder or the one
/// above. Of the variables that change a verdict or its text, it gets only those given.
pub fn run(built: &str, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let built = Path::new(built);
    let tests = std::env::current_exe().unwrap();
    let folders = tests.ancestors().skip(1).take(2);
    let mut copies = folders.map(|folder| folder.join(built.file_name().unwrap()));
    let mut command = Command::new(copies.find(|copy| copy.is_file()).unwrap_or(built.into()));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("GPU_GUARD") && name != "GPU_GUARD_CUPTI" {
            command.env_remove(name);
        }
    }
    let output = command
        .args(arguments.split_whitespace())
        .env_remove("RUST_BACKTRACE")
        .envs(variables.iter().copied())
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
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
