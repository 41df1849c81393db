//! Paths and guards' names without the part that tells of the machine.

use std::path::{Path, PathBuf};

/// The folders that hold a package's code.
const CODE_FOLDERS: [&str; 4] = ["src", "tests", "examples", "benches"];

/// An absolute path from its package's folder on, or else from its own folder on.
pub(super) fn path(file: &Path) -> PathBuf {
    if file.is_relative() {
        return file.to_owned();
    }
    let parts: Vec<_> = file.iter().skip(1).collect();
    let code = parts
        .iter()
        .rposition(|part| CODE_FOLDERS.iter().any(|it| it == part));
    let start = code
        .unwrap_or(parts.len().saturating_sub(1))
        .saturating_sub(1);
    parts[start..].iter().collect()
}

/// A guard that was not given a name has its builder's `file:line`.
pub(super) fn name_and_line(name: &str) -> (&str, Option<u32>) {
    let position = name.rsplit_once(':').filter(|it| it.0.ends_with(".rs"));
    let position = position.and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
    position.unwrap_or((name, None))
}

/// A guard's name, with the [`path`] of any file in it.
pub(super) fn name(name: &str) -> String {
    match name_and_line(name) {
        (file, Some(line)) => format!("{}:{line}", path(Path::new(file)).display()),
        _ => name.to_owned(),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_an_absolute_file_is_shortened() {
        for (given, expected) in [
            (
                "/home/a/src/app/model/src/nn/mod.rs:7",
                "model/src/nn/mod.rs:7",
            ),
            ("/home/a/app/tests/train.rs:7", "app/tests/train.rs:7"),
            ("/home/a/app/target/out/made.rs:7", "out/made.rs:7"),
            ("/main.rs:7", "main.rs:7"),
            ("crates/model/src/lib.rs:7", "crates/model/src/lib.rs:7"),
            ("/api/v1/predict", "/api/v1/predict"),
        ] {
            assert_eq!(name(given), expected);
        }
    }
}
