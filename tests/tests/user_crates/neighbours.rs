//! gpu-guard leaves the choice of cudarc's version and link mode to the program, and other crates as they are.

use std::collections::BTreeSet;

use crate::project::{Project, by_path, succeed};

const WITH_CUDA: &str = r#"["enabled", "cuda"]"#;

/// Checks a program with its own cudarc, and returns a line for each cudarc in it, with its features.
fn check(name: &str, ours: &str, version: &str, linking: &str) -> Vec<String> {
    let features = format!(r#"["std", "driver", "cuda-12080", "{linking}"]"#);
    let cudarc = format!(
        r#"cudarc = {{ version = "{version}", default-features = false, features = {features} }}"#
    );
    let dependencies = by_path("gpu-guard", &format!("features = {ours}")) + &cudarc;
    let project = Project::program(
        name,
        include_str!("../../fixtures/user_crates/beside_cudarc.rs"),
        &dependencies,
    );
    succeed(&mut project.cargo("check"));
    let tree = succeed(project.cargo("tree --prefix none --format").arg("{p} {f}")).stdout;
    let lines = tree
        .lines()
        .filter(|line| line.starts_with("cudarc ") && !line.ends_with("(*)"));
    let mut lines: Vec<_> = lines.map(str::to_owned).collect();
    lines.sort();
    lines.dedup();
    lines
}

#[test]
#[ignore = "slow: builds the guard and an older cudarc"]
fn the_guard_adds_no_cudarc_to_an_older_one() {
    let found = check("older", r#"["enabled"]"#, "0.16", "dynamic-loading");
    assert!(
        matches!(&found[..], [only] if only.contains("v0.16.")),
        "{found:#?}"
    );
}

#[test]
#[ignore = "slow: builds the guard and two versions of cudarc"]
fn the_cuda_back_end_builds_beside_an_older_cudarc() {
    let found = check("older-and-ours", WITH_CUDA, "0.16", "dynamic-loading");
    assert_eq!(found.len(), 2, "{found:#?}");
}

#[test]
#[ignore = "slow: builds the guard and cudarc"]
fn the_cuda_back_end_yields_to_dynamic_linking() {
    let found = check("linked", WITH_CUDA, "0.19", "dynamic-linking");
    assert!(
        matches!(&found[..], [only] if only.contains("dynamic-linking")),
        "{found:#?}"
    );
}

#[test]
fn turning_the_guard_on_changes_no_crate_under_candle() {
    let candle = "candle-nn = \"0.11\"\n[features]\nguard = [\"gpu-guard/enabled\"]\n";
    let project = Project::program("beside-candle", "", &(by_path("gpu-guard", "") + candle));
    let crates = |features: &str| {
        let mut tree = project.cargo(&format!(
            "tree {features} --prefix none --no-dedupe --format"
        ));
        let tree = succeed(tree.arg("{p} {f}")).stdout;
        let is_theirs = |line: &&str| !line.starts_with("gpu-guard") && !line.starts_with("beside");
        BTreeSet::from_iter(tree.lines().filter(is_theirs).map(str::to_owned))
    };
    let (off, on) = (crates(""), crates("--features guard"));
    assert!(off.iter().any(|line| line.starts_with("candle-core")));
    assert_eq!(Vec::from_iter(off.difference(&on)), [""; 0]);
}
