//! With no feature, nothing is left of the guard but its compile errors.
//!
//! These all build in release, which the comparison of machine code needs, to share one build.

use std::fs;
use std::process::Command;

use gpu_guard_tests::child::run;

use crate::project::{Project, by_path, succeed, workspace};

pub const EVERYTHING: &str = include_str!("../../fixtures/user_crates/everything.rs");

fn off() -> String {
    by_path("gpu-guard", "")
}

#[test]
fn everything_compiles_without_warnings_and_violations_run_on() {
    let program = Project::program("off-runs", EVERYTHING, &off()).build("--release");
    // With the guard on, this value would be an error.
    let ran = succeed(Command::new(program).env("GPU_GUARD", "nonsense"));
    assert_eq!(ran.stdout, "0 reports, and 0 steps judged\n");
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_guarded_test_is_a_plain_test() {
    let project = Project::program("off-tests", EVERYTHING, &off());
    let printed = succeed(&mut project.cargo("test --release -- --show-output")).stdout;
    assert!(
        printed.contains("3 passed; 0 failed; 1 ignored"),
        "{printed}"
    );
    let processes: Vec<_> = printed
        .lines()
        .filter(|line| line.starts_with("process "))
        .collect();
    assert!(
        matches!(processes[..], [one, other] if one == other),
        "{printed}"
    );
}

#[test]
fn nothing_heavy_is_depended_on() {
    let project = Project::program("off-tree", "fn main() {}", &off());
    let tree = succeed(&mut project.cargo("tree --prefix none")).stdout;
    let has = |name| {
        tree.lines()
            .any(|line| line.split(' ').next() == Some(name))
    };
    assert!(has("gpu-guard-macros"), "{tree}");
    for heavy in [
        "backtrace",
        "cudarc",
        "framehop",
        "libloading",
        "serde",
        "tracing",
    ] {
        assert!(!has(heavy), "{heavy} is in\n{tree}");
    }
}

#[test]
fn misuse_gives_the_errors_that_it_gives_with_the_guard_on() {
    let project = Project::new("off-misuse", "2024", &off());
    let mut expected = Vec::new();
    for file in fs::read_dir(workspace().join("tests/misuse/cases")).unwrap() {
        let path = file.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        if path.extension().unwrap() == "rs" {
            project.write(
                &format!("src/bin/{}", path.file_name().unwrap().display()),
                &text,
            );
        } else {
            expected.extend(errors(&text));
        }
    }
    let printed = run(&mut project.cargo("build --release --keep-going")).stderr;
    let found = errors(&printed);
    assert!(expected.len() > 30, "{expected:#?}");
    expected.retain(|error| !found.contains(error));
    assert!(expected.is_empty(), "{expected:#?} are not in\n{printed}");
}

/// The first line of each error that has no code, as the attributes' have none, with its position.
fn errors(printed: &str) -> Vec<String> {
    let lines: Vec<_> = printed.lines().collect();
    let errors = lines
        .windows(2)
        .filter(|pair| pair[0].starts_with("error: "));
    errors
        .filter_map(|pair| Some(format!("{}: {}", pair[1].rsplit_once('/')?.1, pair[0])))
        .collect()
}

#[test]
fn machine_code_is_the_same_as_without_the_attributes() {
    let project = Project::new("off-code", "2024", &off());
    let assembly = |source: &str| {
        project.write("src/lib.rs", source);
        succeed(&mut project.cargo("rustc --release -- -C codegen-units=1 --emit asm=code.s"));
        let path = project.folder.join("code.s");
        let assembly = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();
        without_hashes(&assembly)
    };
    let annotated = include_str!("../../fixtures/user_crates/hot_loops.rs");
    // Lines keep their numbers, which panic messages hold.
    let lines = annotated.lines().map(|line| {
        if line.contains("#[gpu_guard::") {
            ""
        } else {
            line
        }
    });
    let plain = lines.collect::<Vec<_>>().join("\n");
    assert!(!plain.contains("gpu_guard"));

    let [annotated, plain] = [annotated, &plain].map(assembly);
    for function in [
        "first_pass",
        "update",
        "for_loop",
        "other_loops",
        "async_loop",
    ] {
        assert!(annotated.contains(function), "no code for `{function}`");
    }
    let difference = annotated
        .lines()
        .zip(plain.lines())
        .find(|(with, without)| with != without);
    assert_eq!(difference, None);
    assert_eq!(annotated.len(), plain.len());
}

/// The labels of constants hold a hash of the crate's source.
fn without_hashes(assembly: &str) -> String {
    let is_hash =
        |word: &&str| word.len() == 32 && word.chars().all(|digit| digit.is_ascii_hexdigit());
    assembly
        .split('.')
        .filter(|word| !is_hash(word))
        .collect::<Vec<_>>()
        .join(".")
}
