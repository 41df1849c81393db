//! The guard under other settings than this workspace's.

use std::path::Path;
use std::process::Command;

use gpu_guard_tests::child::run;

use crate::off::EVERYTHING;
use crate::project::{ENABLED, Project, by_path, succeed};

const TRAIN: &str = include_str!("../../fixtures/user_crates/train.rs");

/// The faults of [`TRAIN`], and the function that has each.
const FAULTS: [(&str, &str); 2] = [("wrapper", "forward"), ("heap", "load_batch")];

fn train(name: &str) -> Project {
    Project::program(name, TRAIN, &by_path("gpu-guard", ENABLED))
}

/// Checks that the healthy loop passes and that `fault` fails in step 2, and returns the report.
fn report(program: &Path, fault: &str) -> String {
    let healthy = succeed(&mut Command::new(program));
    assert!(
        healthy.stdout.ends_with("step 5\ntrained\n"),
        "{healthy:#?}"
    );

    let faulty = run(Command::new(program).arg(fault));
    assert!(
        !faulty.succeeded() && !faulty.stdout.contains("step 3"),
        "{faulty:#?}"
    );
    let report = faulty.stderr;
    assert_eq!(
        report.matches("gpu-guard: 4.00 MiB allocated").count(),
        1,
        "{report}"
    );
    assert!(
        report.contains("step 2") && report.contains("watched: "),
        "{report}"
    );
    report
}

/// Checks a build of [`TRAIN`] that has debug information.
fn assert_blames_each_line(program: &Path) {
    for (fault, _) in FAULTS {
        let mark = format!("the fault of `{fault}`");
        let line = 1 + TRAIN.lines().position(|line| line.contains(&mark)).unwrap();
        let report = report(program, fault);
        let blamed = report
            .lines()
            .find(|line| line.contains("-->"))
            .unwrap_or_default();
        assert!(blamed.contains(&format!("src/main.rs:{line}:")), "{report}");
        assert!(report.contains(&mark), "{report}");
    }
}

#[test]
#[ignore = "slow: builds the guard"]
fn the_report_is_not_lost_when_panics_abort() {
    assert_blames_each_line(&train("aborts").build("-- -C panic=abort"));
}

#[test]
#[ignore = "slow: builds the guard in release"]
fn a_default_release_build_names_the_function_and_says_how_to_get_the_line() {
    let program = train("released").build("--release");
    for (fault, function) in FAULTS {
        let report = report(&program, fault);
        assert!(
            report.contains(&format!("0: released::{function}")),
            "{report}"
        );
        assert!(report.contains(r#"debug = "line-tables-only""#), "{report}");
    }
}

#[test]
#[ignore = "slow: builds the guard"]
fn a_dependency_without_debug_information_is_not_taken_for_the_users_code() {
    let source = r#"
        #[global_allocator]
        static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

        #[gpu_guard::steady_state]
        fn step() {
            drop(tensors::zeros());
        }

        fn main() {
            (0..3).for_each(|_| step());
        }"#;
    let rest = "tensors = { path = \"tensors\" }\n[profile.dev.package.tensors]\ndebug = false\n";
    let project = Project::program("bare", source, &(by_path("gpu-guard", ENABLED) + rest));
    project.write("tensors/Cargo.toml", "[package]\nname = \"tensors\"\n");
    project.write(
        "tensors/src/lib.rs",
        "pub fn zeros() -> Vec<u8> { vec![0; 4 << 20] }",
    );
    let report = run(&mut Command::new(project.build(""))).stderr;
    assert!(
        report.contains("^ 4.00 MiB allocated here") && report.contains("src/main.rs:7:"),
        "{report}"
    );
}

#[test]
#[ignore = "slow: builds the guard in release"]
fn a_stripped_program_gets_the_same_verdicts() {
    let program = train("stripped").build("--release -- -C strip=symbols");
    for (fault, function) in FAULTS {
        let report = report(&program, fault);
        assert!(!report.contains(function), "it was not stripped:\n{report}");
        assert!(report.contains(r#"debug = "line-tables-only""#), "{report}");
    }
}

#[test]
#[ignore = "slow: builds the guard"]
fn everything_compiles_without_warnings_in_both_editions() {
    for edition in ["2021", "2024"] {
        let project = Project::new(
            &format!("edition-{edition}"),
            edition,
            &by_path("gpu-guard", ENABLED),
        );
        project.write("src/main.rs", EVERYTHING);
        let warned = succeed(Command::new(project.build("")).env("GPU_GUARD", "warn"));
        assert!(
            warned.stderr.contains("gpu-guard: 4.00 MiB allocated"),
            "{warned:#?}"
        );
        succeed(&mut project.cargo("test --no-run"));
    }
}

#[test]
#[ignore = "slow: builds the guard"]
fn the_dependency_can_be_renamed() {
    let dependency = by_path("watchdog", &format!("package = \"gpu-guard\", {ENABLED}"));
    let project = Project::program(
        "renamed",
        include_str!("../../fixtures/user_crates/renamed.rs"),
        &dependency,
    );
    let ran = succeed(&mut Command::new(project.build("")));
    assert_eq!(ran.stdout, "2 guards found a violation\n");
    let tested = succeed(&mut project.cargo("test"));
    assert!(tested.stdout.contains("1 passed"), "{tested:#?}");
}

#[test]
#[ignore = "slow: builds the guard in debug and in release"]
fn a_leak_is_one_finding_in_debug_in_release_and_without_line_tables() {
    let source = include_str!("../../fixtures/user_crates/leak.rs");
    let project = Project::program("leak", source, &by_path("gpu-guard", ENABLED));
    for build in [
        "",
        "--release -- -C debuginfo=line-tables-only -C strip=none",
        "--release",
    ] {
        let report = run(&mut Command::new(project.build(build))).stderr;
        let findings = report.matches("gpu-guard: 8.00 KiB a step leaks").count();
        assert!(
            findings == 1 && !report.contains("other sites"),
            "{build}:\n{report}"
        );
        assert!(
            report.contains("at least 192 KiB so far"),
            "{build}:\n{report}"
        );
        let caller = report
            .lines()
            .find(|line| line.trim_start().starts_with("1: "));
        assert!(
            caller.is_some_and(|line| line.contains("log")),
            "{build}:\n{report}"
        );
    }
}
