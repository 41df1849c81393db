//! What reaches the file, and that nothing about the file stops the program.

use std::process::Command;

use gpu_guard::{Guard, OnViolation, Size};
use gpu_guard_tests::block;
use gpu_guard_tests::child::{in_child, in_child_under};
use gpu_guard_tests::program::{files, report, text};
use gpu_guard_tests::verdict::{KIB, MIB, assert_says};

use crate::{record, records, scratch};

/// Many harmless steps, and then one violation.
fn train(steps: usize) {
    let guard = Guard::builder()
        .name("train")
        .on_violation(OnViolation::Collect)
        .build();
    (0..steps).for_each(|_| guard.step(|| drop(block!(8 * KIB))));
    guard.step(|| drop(block!(2 * MIB)));
    assert_eq!(guard.finish().violations.len(), 1);
}

#[test]
fn the_trace_is_complete_before_a_violation_panics() {
    let recorded = record(&[], || {
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        let guard = Guard::builder().build();
        (0..3).for_each(|_| guard.step(|| drop(block!(2 * MIB)))); // the blamed line
    });
    assert!(!recorded.ran.succeeded());
    let [violation] = records(&recorded.file(), "violation").try_into().unwrap();
    assert_eq!(
        (&violation["step"], &violation["bytes"]),
        (&2.into(), &(2 * MIB).into())
    );

    let said = report(recorded.file(), &[]);
    assert_eq!(said.code, 1);
    assert!(
        said.stdout.starts_with(violation["text"].as_str().unwrap()),
        "{said:#?}"
    );
    assert_says(&said.stdout, &["// the blamed line"]);
    assert_says(&said.stderr, &["warning:", "it was killed"]);
}

#[test]
fn each_stack_and_frame_is_stored_once() {
    let recorded = record(&[], || train(50));
    let file = recorded.file();
    assert_eq!(
        (records(&file, "alloc").len(), records(&file, "stack").len()),
        (51, 2)
    );
    let mut frames = records(&file, "frame");
    frames.iter_mut().for_each(|frame| frame["id"] = 0.into());
    assert!(frames.iter().any(|frame| {
        frame["file"]
            .as_str()
            .is_some_and(|file| file.ends_with("recording.rs"))
    }));
    assert!((1..frames.len()).all(|at| !frames[..at].contains(&frames[at])));
}

#[test]
fn a_trace_keeps_to_its_limit_and_still_holds_later_violations() {
    let recorded = record(&[("GPU_GUARD_TRACE_LIMIT", "64 KiB")], || train(2000));
    assert!(recorded.ran.succeeded(), "{:#?}", recorded.ran);
    assert_eq!(
        recorded
            .ran
            .stderr
            .matches("has reached its limit of 64.0 KiB")
            .count(),
        1
    );
    let size = Size::bytes(recorded.file().metadata().unwrap().len());
    assert!((Size::kib(40)..=Size::kib(64)).contains(&size), "{size}");

    let said = report(recorded.file(), &[]);
    assert_eq!(said.code, 1);
    assert_says(
        &said.stdout,
        &[
            "as recorded by",
            "2.00 MiB allocated on the heap",
            "step 2001",
        ],
    );
    assert_says(&said.stderr, &["reached its limit of 64.0 KiB"]);
    assert!(!said.stderr.contains("recorded options"));

    let anew = report(recorded.file(), &["--threshold", "1GiB"]);
    assert_eq!(anew.code, 1);
    assert_says(&anew.stderr, &["judged under the recorded options"]);
}

#[test]
fn a_limit_too_small_for_a_trace_is_refused() {
    for limit in ["0", "100", "8 KiB"] {
        let recorded = record(&[("GPU_GUARD_TRACE_LIMIT", limit)], || train(3));
        assert!(recorded.ran.succeeded() && files(recorded.folder.path()).is_empty());
        assert_says(
            &recorded.ran.stderr,
            &["`GPU_GUARD_TRACE_LIMIT` allows", "at least 32.0 KiB"],
        );
    }
}

#[test]
fn violations_that_find_no_room_are_still_counted() {
    let recorded = record(&[("GPU_GUARD_TRACE_LIMIT", "32 KiB")], || {
        train(2000);
        (1..50).for_each(|_| train(3));
    });
    assert!(recorded.ran.succeeded(), "{:#?}", recorded.ran);
    assert_eq!(recorded.ran.stderr.matches("has no room").count(), 1);
    assert!(recorded.file().metadata().unwrap().len() <= Size::kib(32).get());
    assert_eq!(records(&recorded.file(), "exit").len(), 1);

    let dropped = 50 - records(&recorded.file(), "violation").len();
    let said = report(recorded.file(), &["--json"]);
    assert_eq!(said.json()["violations"], 50);
    assert_says(
        &said.stderr,
        &[&format!(
            "the text of {dropped} violations after the limit was dropped"
        )],
    );
}

#[test]
#[cfg(unix)]
fn a_limit_on_file_sizes_does_not_kill_the_program() {
    let folder = scratch();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -f 100 && exec "$0" "$@""#])
        .arg(std::env::current_exe().unwrap());
    let ran = in_child_under(limited, &[("GPU_GUARD_TRACE", text(folder.path()))], || {
        train(2000)
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(&ran.stderr, &["has reached its limit"]);
    assert_eq!(report(folder.path(), &[]).code, 1);
}

#[test]
fn a_folder_that_cannot_be_made_warns_once() {
    let folder = scratch();
    let file = folder.path().join("file");
    std::fs::write(&file, "").unwrap();
    let ran = in_child(&[("GPU_GUARD_TRACE", text(&file.join("traces")))], || {
        (0..2).for_each(|_| train(3))
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(
        ran.stderr
            .matches("gpu-guard: warning: cannot write a trace in")
            .count(),
        1,
        "{ran:#?}"
    );
    assert_says(&ran.stderr, &["file/traces", "Not a directory"]);
}

#[test]
fn a_missing_folder_is_made() {
    let folder = scratch();
    let deep = folder.path().join("a b").join("c");
    assert!(in_child(&[("GPU_GUARD_TRACE", text(&deep))], || train(3)).succeeded());
    assert_eq!(report(&deep, &[]).code, 1);
}

#[test]
fn a_guard_that_is_switched_off_writes_nothing() {
    let recorded = record(&[("GPU_GUARD", "off")], || {
        Guard::builder().build().step(|| {})
    });
    assert!(recorded.ran.succeeded() && files(recorded.folder.path()).is_empty());
}

#[test]
#[cfg(unix)]
fn a_forked_child_does_not_write_to_its_parents_trace() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn wait(status: *mut i32) -> i32;
    }

    let recorded = record(&[], || {
        train(3);
        // SAFETY: the process's only other thread is waiting for this test, and holds no lock.
        let is_child = unsafe { fork() } == 0;
        train(3);
        if is_child {
            std::process::exit(0);
        }
        let mut status = -1;
        // SAFETY: the pointer is to a live integer.
        unsafe { wait(&mut status) };
        assert_eq!(status, 0);
    });
    assert!(recorded.ran.succeeded(), "{:#?}", recorded.ran);
    assert_eq!(
        (
            records(&recorded.file(), "guard").len(),
            records(&recorded.file(), "exit").len()
        ),
        (2, 1)
    );
}
