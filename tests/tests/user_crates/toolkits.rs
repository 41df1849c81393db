//! The README's commands build whatever CUDA toolkit is installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpu_guard_tests::child::run;
use gpu_guard_tests::verdict::assert_says;

use crate::project::{Project, cargo, fresh_scratch, succeed, workspace};

const NEWER_NVCC: &str = "#!/bin/sh
echo 'nvcc: NVIDIA (R) Cuda compiler driver'
echo 'Copyright (c) 2005-2026 NVIDIA Corporation'
echo 'Built on a day'
echo 'Cuda compilation tools, release 13.5, V13.5.76'
";

/// The features that these packages of the workspace give cudarc.
fn features_of_cudarc(packages: &str) -> String {
    let arguments = "tree --locked --invert cudarc --depth 0 --format {f}";
    let mut tree = cargo(workspace());
    tree.args(arguments.split(' ').chain(packages.split_whitespace()));
    succeed(&mut tree).stdout.lines().next().unwrap().to_owned()
}

#[test]
#[ignore = "slow: checks cudarc"]
fn the_examples_and_the_tests_build_with_a_toolkit_that_cudarc_does_not_know() {
    let toolkit = fresh_scratch("newer-toolkit");
    let nvcc = toolkit.join("nvcc");
    fs::write(&nvcc, NEWER_NVCC).unwrap();
    fs::set_permissions(&nvcc, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", toolkit.display(), std::env::var("PATH").unwrap());
    // Only cudarc looks at the toolkit.
    let check = |packages| {
        let features = features_of_cudarc(packages);
        let features = Vec::from_iter(features.split(','));
        let cudarc = format!(
            r#"cudarc = {{ version = "0.19", default-features = false, features = {features:?} }}"#
        );
        let mut check = Project::program("new-toolkit", "fn main() {}", &cudarc).cargo("check");
        // With a profile of its own, this cudarc does not replace the one that the workspace has built.
        check.args(["--config", "profile.dev.package.cudarc.debug=false"]);
        // A new `CUDA_HOME` makes cudarc look at the toolkit again.
        check.env("PATH", &path).env("CUDA_HOME", &toolkit);
        check.env_remove("CUDARC_CUDA_VERSION");
        check
    };
    for packages in ["", "-p gpu-guard-examples", "-p gpu-guard-tests"] {
        succeed(&mut check(packages));
    }
    let unpinned = run(&mut check("-p gpu-guard-examples --no-default-features"));
    assert!(!unpinned.succeeded());
    assert_says(&unpinned.stderr, &["13.5"]);
}
