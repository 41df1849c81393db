//! Runs the `gpu-guard` program.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn path() -> PathBuf {
    find(&["gpu-guard-under-test", "gpu-guard"])
}

/// Another program of this package.
pub fn built(name: &str) -> PathBuf {
    find(&[name])
}

/// The one that Cargo built for the tests, or else one beside this test binary or one folder up.
fn find(names: &[&str]) -> PathBuf {
    let built = env::var_os(format!("CARGO_BIN_EXE_{}", names[0])).map(PathBuf::from);
    let this = env::current_exe().unwrap();
    let folders = this.ancestors().skip(1).take(2);
    let beside = folders.flat_map(|folder| names.iter().map(|name| folder.join(name)));
    let found = built.into_iter().chain(beside).find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!(
            "run this test through Cargo, or put `{}` beside it",
            names[0]
        )
    })
}

pub fn command() -> Command {
    let mut command = Command::new(path());
    command.env_remove("RUST_BACKTRACE");
    command
}

/// What the program printed, and its exit code.
#[derive(Debug, PartialEq)]
pub struct Said {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    #[track_caller]
    pub fn by(command: &mut Command) -> Self {
        let ran = crate::child::run(command);
        Self {
            code: ran.code.expect("no signal"),
            stdout: ran.stdout,
            stderr: ran.stderr,
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

#[track_caller]
pub fn gpu_guard(arguments: &[&str]) -> Said {
    Said::by(command().args(arguments))
}

#[track_caller]
pub fn report(traces: impl AsRef<OsStr>, arguments: &[&str]) -> Said {
    Said::by(command().arg("report").arg(traces).args(arguments))
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The files of a folder, by name.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files
}
