//! `gpu-guard run` on programs in C++ and Python.

use std::process::Command;

use crate::run::{assert_ends, assert_judges_cpp, command};

#[test]
#[ignore = "needs a GPU and nvcc"]
fn a_program_of_nvcc_is_judged_with_its_lines_and_names() {
    assert_judges_cpp(Command::new("nvcc").arg("-arch=native"));
}

fn assert_judges_python(framework: &str, name: &str) {
    let python = |words: &[&str], code, verdict| {
        let mut command = command(&[], "python3");
        command.args([
            "-c",
            include_str!("../../fixtures/programs/loops.py"),
            framework,
        ]);
        let phrases = [verdict, name, "the pool and not each tensor"];
        assert_ends(command.args(words), code, &phrases).stderr
    };
    let healthy = python(&[], 0, "0 violations");
    assert_eq!(healthy.matches("warning").count(), 1, "{healthy}");
    let leaking = python(&["leak"], 1, "a second leaks on cuda:0");
    assert!(
        leaking.contains(" in python") && !leaking.contains("_ZN"),
        "{leaking}"
    );
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn a_loop_in_pytorch_is_judged() {
    assert_judges_python("torch", "PyTorch");
}

#[test]
#[ignore = "needs a GPU and CuPy"]
fn a_loop_in_cupy_is_judged() {
    assert_judges_python("cupy", "CuPy");
}

#[test]
#[ignore = "needs a GPU and JAX"]
fn a_loop_in_jax_is_judged() {
    assert_judges_python("jax", "JAX");
}
