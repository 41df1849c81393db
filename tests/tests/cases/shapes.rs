//! Whole programs, each in a process of its own: `src/bin/shapes`. `SHAPE_RUNS` repeats the healthy ones.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use gpu_guard_tests::child::{Ran, isolate, run};
use gpu_guard_tests::program;
use gpu_guard_tests::verdict::assert_says;

pub fn command(shape: &str, words: &[&str]) -> Command {
    let mut command = Command::new(program::built("shapes"));
    command.arg(shape).args(words);
    command.args((crate::Device::MEMORY == gpu_guard::Memory::Device).then_some("device"));
    command
}

pub fn assert_healthy(shape: &str) {
    let runs = std::env::var("SHAPE_RUNS").map_or(1, |runs| runs.parse().unwrap());
    for _ in 0..runs {
        let ran = run(&mut command(shape, &[]));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{shape}");
    }
}

/// A shape ends with `status` and one report if it leaks, and in silence if it does not.
pub fn assert_caught(shape: &str, status: i32, phrases: &[&str]) -> Ran {
    assert_healthy(shape);
    let ran = run(&mut command(shape, &["leak"]));
    assert_eq!(ran.code, Some(status), "{shape}: {}", ran.stderr);
    assert_says(&ran.stderr, phrases);
    assert_eq!(
        ran.stderr.matches("\nwatched: ").count(),
        1,
        "{shape}: {}",
        ran.stderr
    );
    ran
}

/// Where steps overlap, a block may count for a neighbouring one, so the rate is not exact.
fn assert_leak(shape: &str) -> Ran {
    let ran = assert_caught(shape, 101, &["a step leaks", "// blame: shape"]);
    let (before, _) = ran.stderr.split_once(" KiB a step leaks").unwrap();
    let rate: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert!((115.0..141.0).contains(&rate), "{shape}: {}", ran.stderr);
    ran
}

test! {
    #[test]
    fn a_leak_that_cannot_panic_sets_the_status_unless_that_is_not_zero() {
        for shape in ["one_attribute", "exit", "cancelled_loop"] {
            assert_says(&assert_leak(shape).stderr, &["exits with status 101"]);
        }
        assert_eq!(run(&mut command("exit_with_3", &["leak"])).code, Some(3));
        assert_caught("caught_panic", 0, &["panicked at"]);
    }
}

test! {
    #[test]
    fn a_handlers_work_is_judged_on_any_thread() {
        assert_leak("blocking_pool");
        assert_leak("model_thread");
        assert_caught("two_handlers", 101, &["a step leaks", "// blame: shape"]);
        assert_healthy("allowed_on_worker");
    }
}

test! {
    #[test]
    fn a_request_that_stays_open_hides_no_leak_of_a_worker() {
        for shape in ["passed_request", "open_stream", "burst"] {
            assert_leak(shape);
        }
        assert_healthy("reloading_request");
        assert_healthy("growing_stream");
    }
}

test! {
    #[test]
    fn a_loop_judges_rayon_wherever_it_runs() {
        assert_leak("async_loop");
        assert_leak("loop_on_thread");
        for shape in ["strict_async_loop", "strict_loop_on_thread", "strict_handler_for_all_threads"] {
            assert_caught(shape, 101, &["2.00 MiB allocated", "step 2)", "// blame: shape"]);
        }
        assert_healthy("data_parallel");
    }
}

test! {
    #[test]
    fn a_strict_step_in_a_spawned_task_warns_once_of_its_workers() {
        assert_healthy("strict_handler");
        let ran = run(&mut command("strict_handler", &["leak"]));
        assert_eq!((ran.code, ran.stderr.matches("warning").count()), (Some(0), 1), "{ran:#?}");
        assert_says(&ran.stderr, &["allocated 2.00 MiB", "shapes/memory.rs:", "`threads = \"all\"`"]);
    }
}

test! {
    #[test]
    fn a_step_function_has_one_guard_for_all_its_threads() {
        assert_leak("steps_on_blocking_pool");
        assert_leak("thread_for_each_request");
        assert_healthy("shared_cache");
        for shape in ["guarded_tasks", "guarded_rayon", "guarded_threads"] {
            assert_says(&assert_leak(shape).stderr, &["thread 'main'", "panicked at"]);
        }
    }
}

test! {
    #[test]
    fn a_forked_child_and_a_gauge_of_another_thread_are_judged() {
        // CUDA does not work after a fork.
        if crate::Device::MEMORY == gpu_guard::Memory::Heap {
            assert_leak("forked_child");
        }
        assert_caught("gauge_of_another_thread", 101, &["128 KiB a step leaks", "the gauge `pool`"]);
    }
}

test! {
    #[test]
    fn a_signal_ends_the_program_once_it_has_its_verdict() {
        for (shape, signal) in [("sigint", libc::SIGINT), ("sigterm", libc::SIGTERM)] {
            for words in [&["leak"][..], &[]] {
                let mut command = command(shape, words);
                // A shell starts its background jobs with SIGINT ignored, which their children inherit.
                // SAFETY: `signal` may be called after a fork.
                unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                    libc::signal(signal, libc::SIG_DFL);
                    Ok(())
                }) };
                let output = isolate(&mut command).output().unwrap();
                let stderr = String::from_utf8_lossy(&output.stderr);
                assert_eq!(output.status.signal(), Some(signal), "{stderr}");
                match words {
                    [] => assert_eq!(stderr, ""),
                    _ => assert_says(&stderr, &[" KiB a step leaks", "// blame: shape"]),
                }
            }
        }
    }
}

test! {
    #[test]
    fn a_programs_own_handler_is_left_alone() {
        for shape in ["tokio_handler", "ctrlc_handler"] {
            for when in ["before", "after"] {
                let ran = run(&mut command(shape, &[when]));
                assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(7), "1 guard still runs\n", ""), "{shape} {when}");
            }
        }
    }
}

test! {
    #[test]
    fn a_free_in_a_threads_last_destructor_does_no_harm() {
        if crate::Device::MEMORY == gpu_guard::Memory::Heap {
            assert_healthy("free_in_late_destructor");
        }
    }
}
