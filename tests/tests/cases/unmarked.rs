//! `#[no_leak]` on whole programs: `src/bin/shapes/unmarked.rs`.

use gpu_guard::Memory;
use gpu_guard_tests::child::{Ran, run};
use gpu_guard_tests::program::report;
use gpu_guard_tests::verdict::assert_says;

use super::shapes::command;

/// The innermost line is a helper's, so the line that matters is the next in the backtrace.
fn assert_blames_the_request(text: &str) {
    let source = include_str!("../../src/bin/shapes/unmarked.rs")
        .lines()
        .zip(1..);
    let mut lines = source.filter(|it| it.0.contains("// blame: request"));
    let is_named = lines.any(|(_, line)| text.contains(&format!("shapes/unmarked.rs:{line}\n")));
    assert!(is_named && text.contains(" a second leaks "), "{text}");
    assert_eq!(text.matches("backtrace:\n").count(), 1, "{text}");
}

fn judged(shape: &str, words: &[&str]) -> Ran {
    run(command(shape, words).arg("attribute"))
}

fn assert_silent(shape: &str) {
    let ran = judged(shape, &[]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{shape}");
}

fn assert_judged_rightly(shape: &str) {
    assert_silent(shape);
    let ran = judged(shape, &["leak"]);
    assert_eq!(ran.code, Some(101), "{shape}: {}", ran.stderr);
    assert_blames_the_request(&ran.stderr);
}

test! {
    #[test]
    fn a_program_with_no_marked_loop_is_judged_on_every_thread() {
        for shape in ["requests", "requests_on_threads", "requests_and_exit", "bounded_cache", "late_leak"] {
            assert_judged_rightly(shape);
        }
        assert_eq!(judged("requests_and_exit_with_3", &["leak"]).code, Some(3));
    }
}

test! {
    #[test]
    fn loading_idling_and_tidying_mislead_in_neither_direction() {
        for shape in ["load_and_requests", "replay_buffer", "idle_gaps", "slow_tidying", "last_small_loop"] {
            assert_judged_rightly(shape);
        }
        // A CUDA program shows its work by launching kernels.
        if crate::Device::MEMORY == Memory::Heap {
            assert_judged_rightly("computing");
        }
    }
}

test! {
    #[test]
    fn too_little_work_is_said_to_be_so() {
        for shape in ["few_requests", "load", "load_and_few_requests"] {
            let ran = judged(shape, &["leak"]);
            assert_eq!((ran.code, ran.stderr.lines().count()), (Some(0), 1), "{shape}: {}", ran.stderr);
            assert_says(&ran.stderr, &["judged nothing", "too little work"]);
        }
    }
}

test! {
    #[test]
    fn a_gauge_and_a_marked_loop_work_inside_it() {
        for (shape, phrase) in [("late_gauge", "a second leaks in the gauge `pool`"), ("marked_loop", "128 KiB a step leaks")] {
            assert_silent(shape);
            let ran = judged(shape, &["leak"]);
            assert_eq!((ran.code, ran.stderr.matches("\nwatched: ").count()), (Some(101), 1), "{}", ran.stderr);
            assert_says(&ran.stderr, &[phrase]);
        }
    }
}

test! {
    #[test]
    fn a_replay_finds_the_same_steps() {
        for (words, code) in [(&["attribute"][..], 0), (&["attribute", "leak"], 1)] {
            let traces = tempfile::tempdir().unwrap();
            run(command("load_and_requests", words).env("GPU_GUARD_TRACE", traces.path()));
            let said = report(traces.path(), &[]);
            assert_eq!(said.code, code, "{said:#?}");
            (code == 1).then(|| assert_blames_the_request(&said.stdout));
        }
    }
}
