use std::process::Command;

use cudarc::driver::CudaContext;
use gpu_guard::system::{self, Problem};
use gpu_guard::{Guard, OnViolation};
use gpu_guard_tests::child::{in_child, in_child_under};
use gpu_guard_tests::program::{Said, command};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::{Value, json};

use crate::{Tenant, alone, nvidia_smi};

/// The exit code, the problems and the text of `gpu-guard doctor`.
fn doctor(variables: &[(&str, &str)], arguments: &[&str]) -> (i32, Value, String) {
    let run = |json: &[&str]| {
        Said::by(
            command()
                .arg("doctor")
                .args(arguments)
                .args(json)
                .envs(variables.iter().copied()),
        )
    };
    let said = run(&["--json"]);
    println!(
        "doctor {arguments:?} with {variables:?}:\n{}{}",
        said.stdout, said.stderr
    );
    let findings = said.json()["findings"].take();
    let field = |key: &'static str| {
        findings
            .as_array()
            .unwrap()
            .iter()
            .filter_map(move |finding| finding[key].as_str())
    };
    (
        said.code,
        field("problem").collect(),
        field("message").collect::<Vec<_>>().join("\n"),
    )
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_tells_its_cases_apart() {
    let _alone = alone();
    let (code, problems, text) = doctor(&[], &[]);
    assert_eq!((code, problems), (0, json!([])));
    assert_says(
        &text,
        &[
            "the driver supports CUDA 1",
            "cuda:0 (GPU ",
            "free of",
            "CUPTI ",
        ],
    );
    for (variables, arguments, code, problem) in [
        (
            &[("CUDA_VISIBLE_DEVICES", "")][..],
            &[][..],
            1,
            "device_hidden",
        ),
        (&[("CUDA_VISIBLE_DEVICES", "99")], &[], 1, "device_hidden"),
        (
            &[("GPU_GUARD_CUPTI", "/no/libcupti.so")],
            &[],
            0,
            "cupti_missing",
        ),
        (&[], &["--cuda", "99"], 1, "driver_too_old"),
    ] {
        let found = doctor(variables, arguments);
        assert_eq!((found.0, found.1), (code, json!([problem])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_names_the_process_that_leaves_no_room_for_a_context() {
    let _alone = alone();
    let hog = Tenant::start(|free| free - 48 * MIB);
    nvidia_smi();
    let (code, problems, text) = doctor(&[], &[]);
    assert_eq!((code, problems), (1, json!(["no_room_for_context"])));
    assert_says(&text, &[&format!("process {} (", hog.0.id())]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_diagnosis_neither_takes_cupti_from_a_guard_nor_mistakes_it_for_another_tool() {
    let _alone = alone();
    let ran = in_child(&[], || {
        let before = system::diagnose();
        let stream = CudaContext::new(0).unwrap().default_stream();
        let guard = Guard::builder().on_violation(OnViolation::Collect).build();
        let during = system::diagnose();
        (0..2).for_each(|_| guard.step(|| drop(stream.alloc_zeros::<u8>(4 * MIB).unwrap())));
        let report = guard.finish();
        assert!(
            before
                .findings
                .iter()
                .chain(&during.findings)
                .all(|each| each.problem.is_none()),
            "{before}{during}"
        );
        assert!(report.violations[0].location().is_some(), "{report}");
    });
    assert!(ran.succeeded(), "{ran:#?}");
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn a_diagnosis_finds_cupti_taken_under_compute_sanitizer() {
    let _alone = alone();
    let mut sanitizer = Command::new("compute-sanitizer");
    sanitizer.arg(std::env::current_exe().unwrap());
    let ran = in_child_under(sanitizer, &[], || {
        let diagnosis = system::diagnose();
        println!("{diagnosis}");
        assert!(diagnosis.has(Problem::CuptiTaken));
    });
    println!("{}", ran.stdout);
    assert!(
        ran.succeeded() && ran.stdout.contains("CUPTI is taken"),
        "{ran:#?}"
    );
}
