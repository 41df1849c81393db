//! The README's commands build whatever CUDA toolkit is installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::project::{cargo, fresh_scratch, succeed, workspace};

const NEWER_NVCC: &str = "#!/bin/sh
echo 'nvcc: NVIDIA (R) Cuda compiler driver'
echo 'Copyright (c) 2005-2026 NVIDIA Corporation'
echo 'Built on a day'
echo 'Cuda compilation tools, release 13.5, V13.5.76'
";

#[test]
#[ignore = "slow: checks the workspace"]
fn the_examples_and_the_tests_build_with_a_toolkit_that_cudarc_does_not_know() {
    let toolkit = fresh_scratch("newer-toolkit");
    let nvcc = toolkit.join("nvcc");
    fs::write(&nvcc, NEWER_NVCC).unwrap();
    fs::set_permissions(&nvcc, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", toolkit.display(), std::env::var("PATH").unwrap());
    for targets in [&["--example", "train"][..], &["--tests"]] {
        let mut check = cargo(workspace());
        check.args(["check", "--locked"]).args(targets);
        // With a profile of its own, this cudarc does not replace the one that the workspace has built.
        check.args(["--config", "profile.dev.package.cudarc.debug=false"]);
        // A new `CUDA_HOME` makes cudarc look at the toolkit again.
        check.env("PATH", &path).env("CUDA_HOME", &toolkit);
        succeed(check.env_remove("CUDARC_CUDA_VERSION"));
    }
}
