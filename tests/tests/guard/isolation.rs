//! `#[guarded_test]`. The tests that must fail are in `subjects`, and run only from here.

use gpu_guard::{guarded_test, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::child::{AS_UNDER_NEXTEST, Ran, run, this_binary};
use gpu_guard_tests::verdict::*;

#[steady_state]
fn step(bytes: usize) {
    block!(bytes);
}

fn train(bytes: usize) {
    (0..3).for_each(|_| step(bytes));
}

#[guarded_test]
#[should_panic(expected = "gpu-guard: 1.00 MiB allocated")]
fn should_panic_is_given_the_report() {
    train(MIB);
}

#[should_panic(expected = "my own")]
#[guarded_test]
fn should_panic_may_come_first_and_expect_another_panic() {
    train(KIB);
    panic!("my own");
}

#[guarded_test]
#[tokio::test]
async fn tokio_may_come_second() -> Result<(), std::num::ParseIntError> {
    let mut sum = 0;
    #[steady_state]
    for n in 0.."4".parse()? {
        sum += tokio::spawn(async move { n }).await.unwrap();
    }
    assert_eq!(sum, 6);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[guarded_test]
#[should_panic(expected = "step 2")]
async fn tokio_may_come_first() {
    #[steady_state]
    for _ in 0..4 {
        tokio::task::yield_now().await;
        block!(MIB);
    }
}

/// Runs one of the subjects below.
fn subject(name: &str, arguments: &[&str]) -> Ran {
    let name = format!("isolation::subjects::{name}");
    let ran = run(this_binary()
        .args([&name, "--exact", "--ignored"])
        .args(arguments));
    assert!(ran.stdout.contains("running 1 test"), "{ran:#?}");
    ran
}

#[test]
fn a_test_that_would_pass_blind_or_has_failed_fails_with_the_cause() {
    for (name, cause) in [
        ("holds_the_whole_loop", "move it to the loop"),
        ("is_blind_under_should_panic", "would pass blind"),
        ("panics_in_its_warm_up", "would pass blind"),
        ("has_no_guard", "no guard ran in it"),
        ("watches_nothing", "had nothing to watch"),
        ("returns_an_error", "the loss is NaN"),
        (
            "aborts_under_should_panic",
            "stopped before the test had ended",
        ),
        ("exits_early", "stopped before the test had ended"),
        ("cancels_a_step_that_allocated", "1.00 MiB allocated"),
        ("ignores_a_task_that_panicked", "1.00 MiB allocated"),
        ("ignores_a_thread_that_panicked", "1.00 MiB allocated"),
        ("leaks_on_a_blocking_pool", "128 KiB a step leaks"),
    ] {
        let ran = subject(name, &[]);
        assert!(!ran.succeeded(), "{name}: {ran:#?}");
        assert_says(&ran.stdout, &[cause, "1 failed"]);
    }
}

#[guarded_test]
fn a_panic_that_the_tests_own_thread_catches_is_its_own_business() {
    assert_says(&panic_of(|| train(MIB)), &["1.00 MiB allocated"]);
}

/// Runs a subject as nextest would.
fn subject_alone(name: &str) -> Ran {
    let name = format!("isolation::subjects::{name}");
    run(this_binary()
        .args([&name, "--exact", "--ignored"])
        .envs([AS_UNDER_NEXTEST]))
}

#[test]
fn a_leak_in_a_plain_test_fails_its_process() {
    for name in ["leaks_in_a_plain_test", "leaks_in_a_tokio_test"] {
        for ran in [subject(name, &[]), subject_alone(name)] {
            assert_eq!(ran.code, Some(101), "{ran:#?}");
            assert_says(
                &ran.stderr,
                &["128 KiB a step leaks", "// blame: isolation"],
            );
        }
    }
}

#[test]
fn a_plain_tests_worker_is_judged_if_no_other_test_can_run_and_else_warned_of() {
    let ran = subject_alone("leaks_on_a_worker");
    assert_eq!(ran.code, Some(101), "{ran:#?}");
    assert_says(
        &ran.stderr,
        &["128 KiB a step leaks", "// blame: isolation"],
    );

    let ran = subject("leaks_on_a_worker", &[]);
    assert_eq!(
        (ran.code, ran.stderr.matches("warning").count()),
        (Some(0), 1),
        "{ran:#?}"
    );
    assert_says(
        &ran.stderr,
        &["keeps gaining on the heap at", "isolation.rs:"],
    );
}

#[test]
fn output_is_captured_and_warnings_are_not() {
    let ran = subject("prints_and_warns", &[]);
    assert!(
        ran.succeeded() && !ran.stdout.contains("to stdout") && !ran.stderr.contains("to stderr"),
        "{ran:#?}"
    );
    assert_says(&ran.stderr, &["1.00 MiB allocated"]);

    let ran = subject("prints_and_warns", &["--nocapture"]);
    assert_eq!(
        (
            ran.stdout.matches("to stdout").count(),
            ran.stderr.matches("to stderr").count()
        ),
        (1, 1)
    );
    assert_eq!(ran.stdout.matches("running 1 test").count(), 1, "{ran:#?}");
}

#[test]
fn captured_output_that_grows_is_named_as_the_harnesss() {
    assert_says(
        &subject("prints_in_a_plain_test", &[]).stdout,
        &["buffer of captured output"],
    );
}

mod subjects {
    use super::*;

    #[test]
    #[ignore = "run by another test"]
    #[gpu_guard::guarded]
    fn prints_in_a_plain_test() {
        #[steady_state(threshold = "16 KiB")]
        for step in 0..1000 {
            println!("{step:>99}");
        }
    }

    fn leak() {
        std::mem::forget(block!(128 * KIB)); // blame: isolation
    }

    #[steady_state(rule = "no_leak")]
    fn judged(work: impl FnOnce()) {
        work();
    }

    #[steady_state(rule = "no_leak")]
    async fn handle(work: impl Future) {
        work.await;
    }

    #[test]
    #[ignore = "run by another test"]
    fn leaks_in_a_plain_test() {
        (0..40).for_each(|_| judged(leak));
    }

    #[tokio::test]
    #[ignore = "run by another test"]
    async fn leaks_in_a_tokio_test() {
        for _ in 0..40 {
            handle(async { leak() }).await;
        }
    }

    #[test]
    #[ignore = "run by another test"]
    fn leaks_on_a_worker() {
        (0..40).for_each(|_| judged(|| std::thread::spawn(leak).join().unwrap()));
    }

    macro_rules! subjects {
        ($($(#[$attribute:meta])* fn $name:ident() $(-> $output:ty)? $body:block)*) => {$(
            #[guarded_test]
            #[ignore = "run by another test"]
            $(#[$attribute])*
            fn $name() $(-> $output)? $body
        )*};
    }

    subjects! {
        fn holds_the_whole_loop() {
            step(MIB);
        }

        #[should_panic]
        fn is_blind_under_should_panic() {
            step(MIB);
        }

        #[should_panic]
        fn panics_in_its_warm_up() {
            step(usize::MAX);
        }

        fn has_no_guard() {}

        fn watches_nothing() {
            #[steady_state(memory = "pinned")]
            for _ in 0..3 {}
        }

        fn returns_an_error() -> Result<(), &'static str> {
            train(KIB);
            Err("the loss is NaN")
        }

        #[should_panic]
        fn aborts_under_should_panic() {
            std::process::abort();
        }

        fn exits_early() {
            std::process::exit(0);
        }

        fn cancels_a_step_that_allocated() {
            let guard = gpu_guard::Guard::builder().warmup(0).build();
            let step = guard.step_async(async {
                block!(MIB);
                std::future::pending::<()>().await;
            });
            let waker = &mut std::task::Context::from_waker(std::task::Waker::noop());
            assert!(std::pin::pin!(step).poll(waker).is_pending());
        }

        fn ignores_a_task_that_panicked() {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(async { tokio::spawn(async { train(MIB) }).await.is_err() });
        }

        fn ignores_a_thread_that_panicked() {
            let _ = std::thread::spawn(|| train(MIB)).join();
        }

        fn leaks_on_a_blocking_pool() {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            for _ in 0..40 {
                let request = handle(async { tokio::task::spawn_blocking(leak).await });
                runtime.block_on(runtime.spawn(request)).unwrap();
            }
        }

        fn prints_and_warns() {
            println!("to stdout");
            eprintln!("to stderr");
            #[steady_state(on_violation = "warn")]
            for _ in 0..3 {
                block!(MIB);
            }
        }
    }
}
