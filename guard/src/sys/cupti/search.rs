//! Where CUPTI may be, in the order in which to try.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};

/// Where a system's installers put CUPTI. Each part is a pattern.
struct Layout {
    file: &'static str,
    /// The folders under the prefix of a toolkit, of conda or of pip.
    folders: &'static [&'static str],
    toolkits: &'static [&'static str],
}

const UNIX: Layout = Layout {
    file: "libcupti.so*",
    folders: &[
        "lib64",
        "lib",
        "targets/*/lib",
        "extras/CUPTI/lib64",
        "lib/python3*/*-packages/nvidia/cu*/lib",
    ],
    toolkits: &["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"],
};

const WINDOWS: Layout = Layout {
    file: "cupti64_*.dll",
    folders: &[
        "extras/CUPTI/lib64",
        "Library/bin",
        "Library/bin/x64",
        "Lib/site-packages/nvidia/cu*/bin",
        "Lib/site-packages/nvidia/cu*/bin/x86_64",
        // Windows finds libraries on `PATH`, whose prefixes are searched.
        "bin",
        "lib64",
    ],
    toolkits: &["C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*"],
};

const LAYOUT: Layout = if cfg!(windows) { WINDOWS } else { UNIX };

/// The copy that the process has already, the toolkit that the user has named, the loader's own
/// search, and then the usual places of conda, pip and the toolkit.
pub(super) fn candidates(driver_major: u32) -> impl Iterator<Item = PathBuf> {
    let named = |variables: &[&str]| -> Vec<PathBuf> {
        let values = variables.iter().filter_map(env::var_os);
        values.map(PathBuf::from).collect()
    };
    let toolkits = patterns(named(&["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"]));
    let mut others = named(&["CONDA_PREFIX", "VIRTUAL_ENV"]);
    let programs = env::var_os("PATH").unwrap_or_default();
    others.extend(env::split_paths(&programs).filter_map(|bin| Some(bin.parent()?.to_owned())));
    others.extend(env::home_dir().map(|home| home.join(".local")));
    let others = patterns(others).chain(LAYOUT.toolkits.iter().map(|&it| it.to_owned()));
    let under = move |prefix: String| best_first(&LAYOUT, &prefix, driver_major);
    (loaded().into_iter())
        .chain(toolkits.flat_map(under))
        .chain(names(driver_major))
        .chain(others.flat_map(under))
}

/// Subscribers can share CUPTI only through one copy of it.
fn loaded() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libcupti.so"))?;
    Some(line[line.find('/')?..].into())
}

/// Before CUDA 12, the library's name had the minor version too.
fn names(driver_major: u32) -> impl Iterator<Item = PathBuf> {
    let majors = (12..=driver_major).rev().map(|major| format!(".{major}"));
    let minors = (0..=8).rev().map(|minor| format!(".11.{minor}"));
    let versions = majors.chain(minors).chain([String::new()]);
    versions.map(|version| format!("libcupti.so{version}").into())
}

fn patterns(prefixes: Vec<PathBuf>) -> impl Iterator<Item = String> {
    let absolute = prefixes.into_iter().filter(|prefix| prefix.is_absolute());
    absolute.map(|prefix| glob::Pattern::escape(&prefix.to_string_lossy()))
}

/// The libraries under a pattern of prefixes: the newest first, of those that the driver can run.
fn best_first(layout: &Layout, prefix: &str, driver_major: u32) -> Vec<PathBuf> {
    let in_folder = |folder| glob::glob(&format!("{prefix}/{folder}/{}", layout.file));
    let matches = layout.folders.iter().flat_map(in_folder);
    let mut found: Vec<PathBuf> = matches.flatten().flatten().collect();
    found.sort_by_cached_key(|path| {
        // The toolkit also has each library under a name with a year, such as `libcupti.so.2025.3.1`.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let version = numbers(Path::new(name.trim_start_matches("cupti64")));
        let major = version.first().copied().filter(|&major| major < 2000);
        let is_too_new = major > Some(driver_major);
        (is_too_new, Reverse((major, numbers(path))))
    });
    found
}

fn numbers(path: &Path) -> Vec<u32> {
    let text = path.to_string_lossy();
    let runs = text.split(|letter: char| !letter.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toolkits_are_tried_by_number_and_those_newer_than_the_driver_last() {
        let files = [
            "cuda-12.10/extras/CUPTI/lib64/libcupti.so.12",
            "cuda-12.9/lib64/libcupti.so.12",
            "cuda-11.8/lib64/libcupti.so.11.8",
            "cuda-9.2/lib64/libcupti.so.9.2",
            "cuda-13.0/lib64/libcupti.so.13",
        ];
        assert_order(&UNIX, 12, &files);
    }

    #[test]
    fn the_wheels_and_the_toolkit_are_found_on_windows() {
        let [new, old, toolkit] = [
            "venv/Lib/site-packages/nvidia/cu13/bin/x86_64/cupti64_13.dll",
            "venv/Lib/site-packages/nvidia/cuda_cupti/bin/cupti64_2025.2.1.dll",
            "v12.4/extras/CUPTI/lib64/cupti64_2024.1.1.dll",
        ];
        assert_order(&WINDOWS, 13, &[new, old]);
        assert_order(&WINDOWS, 12, &[old, new]);
        assert_order(&WINDOWS, 12, &[toolkit]);
    }

    fn assert_order(layout: &Layout, driver_major: u32, files: &[&str]) {
        let root = tempfile::tempdir().unwrap();
        let expected = Vec::from_iter(files.iter().map(|file| root.path().join(file)));
        for file in &expected {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let prefix = format!("{}/*", root.path().display());
        assert_eq!(best_first(layout, &prefix, driver_major), expected);
    }
}
