//! Lays out a crate in the target directory. All of them build into that directory too, where
//! many of their dependencies are ready.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_guard_tests::child::{Ran, run};

pub const ENABLED: &str = r#"features = ["enabled"]"#;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("user_crates")
        .join(name)
}

/// An empty folder.
pub fn fresh_scratch(name: &str) -> PathBuf {
    let folder = scratch(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A line of a manifest that depends on this workspace's gpu-guard. `rest` has its other keys.
pub fn by_path(name: &str, rest: &str) -> String {
    let keys = [
        format!("path = {:?}", workspace().join("guard")),
        rest.to_owned(),
    ];
    format!(
        "{name} = {{ {} }}\n",
        keys.join(", ").trim_end_matches(", ")
    )
}

pub fn cargo(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", target());
    command
        .env("CARGO_TERM_COLOR", "never")
        .env("CARGO_INCREMENTAL", "0");
    command
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Ran {
    let ran = run(command);
    assert!(
        ran.succeeded(),
        "{command:?} failed:\n{}{}",
        ran.stdout,
        ran.stderr
    );
    ran
}

pub struct Project {
    pub folder: PathBuf,
    name: String,
}

impl Project {
    /// A crate with no source yet. `dependencies` may go on to other tables.
    pub fn new(name: &str, edition: &str, dependencies: &str) -> Self {
        let project = Self {
            folder: fresh_scratch(name),
            name: name.to_owned(),
        };
        let package = format!("[package]\nname = {name:?}\nedition = {edition:?}\n");
        project.write(
            "Cargo.toml",
            &format!("{package}\n[workspace]\n\n[dependencies]\n{dependencies}"),
        );
        // The versions that the workspace is tested with, which are downloaded already.
        fs::copy(
            workspace().join("Cargo.lock"),
            project.folder.join("Cargo.lock"),
        )
        .unwrap();
        project
    }

    pub fn program(name: &str, source: &str, dependencies: &str) -> Self {
        let project = Self::new(name, "2024", dependencies);
        project.write("src/main.rs", source);
        project
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.folder.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// `arguments` are split at spaces.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut command = cargo(&self.folder);
        command.args(arguments.split_whitespace());
        command
    }

    /// Builds the program with `cargo rustc`, and returns its path.
    #[track_caller]
    pub fn build(&self, arguments: &str) -> PathBuf {
        succeed(&mut self.cargo(&format!("rustc {arguments}")));
        let profile = if arguments.contains("--release") {
            "release"
        } else {
            "debug"
        };
        target().join(profile).join(&self.name)
    }
}
