//! Panics, exits and hostile surroundings: no deadlock, no second panic and no lost report.

use gpu_guard::{Check, Guard, Rule, guarded_test, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

use crate::reports::OnEvent;

#[test]
fn a_panic_in_a_step_keeps_its_payload_and_the_report_is_printed_once() {
    // The panic hook's own backtrace allocates megabytes, which must not be reported.
    let ran = in_child(&[("RUST_BACKTRACE", "1")], || {
        let guard = Guard::builder().warmup(0).build();
        let step = || {
            block!(3 * MIB);
            std::panic::panic_any(String::from("my own"));
        };
        assert_eq!(panic_of(|| guard.step(step)), "my own");
        guard.step(|| ());
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(
        ran.stderr.matches("gpu-guard: ").count(),
        1,
        "{}",
        ran.stderr
    );
    assert_says(&ran.stderr, &["3.00 MiB allocated"]);
}

#[test]
fn a_guard_in_a_destructor_does_not_panic_while_unwinding() {
    use gpu_guard::alloc::{Allocator, GuardedAllocator, Host};
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            let allocator = GuardedAllocator::new(Host::new());
            Guard::builder()
                .warmup(0)
                .build()
                .step(|| allocator.alloc::<u8>(MIB).unwrap());
        }
    }
    let ran = in_child(&[], || {
        panic_of(|| {
            let _cleanup = Cleanup;
            std::panic::panic_any(String::new())
        });
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(&ran.stderr, &["1.00 MiB allocated"]);
}

#[guarded_test]
fn a_subscriber_that_allocates_or_panics_changes_no_verdict() {
    let subscriber = OnEvent(|_| {
        std::mem::forget(block!(8 * MIB));
        panic!("the subscriber's");
    });
    tracing::subscriber::with_default(subscriber, || {
        let outer = collecting(Rule::Strict)
            .warmup(0)
            .threshold(gpu_guard::Size::mib(4))
            .build();
        outer.step(|| {
            let inner = Guard::builder().build();
            inner.step(|| ());
            assert_says(
                &panic_of(|| inner.step(|| block!(MIB))),
                &["1.00 MiB allocated"],
            );
        });
        assert_silent(&outer.finish());
    });
}

#[test]
fn a_guard_that_ends_with_its_thread_only_warns() {
    struct Late(#[allow(dead_code)] Vec<u8>);
    impl Drop for Late {
        fn drop(&mut self) {
            step();
        }
    }
    thread_local!(static LATE: Late = Late(block!(MIB)));
    #[steady_state(name = "late")]
    fn step() {
        block!(8 * KIB);
    }
    let ran = in_child(&[], || {
        // Thread-locals are destroyed in some order: try both.
        std::thread::spawn(|| (LATE.with(|_| ()), step()))
            .join()
            .unwrap();
        std::thread::spawn(|| (step(), LATE.with(|_| ())))
            .join()
            .unwrap();
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(&ran.stderr, &["`late` judged nothing"]);
}

#[test]
fn exiting_inside_a_step_with_live_blocks_prints_its_report() {
    let ran = in_child(&[], || {
        std::thread::spawn(|| {
            let guard = collecting(Rule::NoGrowth).build();
            loop {
                guard.step(|| block!(MIB));
            }
        });
        Guard::builder().warmup(0).build().step(|| {
            let _live = block!(3 * MIB);
            std::process::exit(0);
        })
    });
    assert_eq!(ran.code, Some(101), "{ran:#?}");
    assert_says(&ran.stderr, &["3.00 MiB allocated"]);
}

#[test]
fn a_stack_of_ten_thousand_frames_still_names_the_line() {
    #[inline(never)]
    fn descend(depth: u32) -> usize {
        if depth == 0 {
            return block!(MIB).capacity(); // blame: bottom
        }
        std::hint::black_box(descend(depth - 1)) + 1
    }
    let deep = std::thread::Builder::new().stack_size(64 * MIB).spawn(|| {
        let guard = collecting(Rule::Strict).warmup(0).build();
        guard.step(|| descend(10_000));
        guard.finish()
    });
    let violation = &deep.unwrap().join().unwrap().violations[0];
    assert_verdict(violation, Check::Allocation, 1, MIB);
    assert_blames(violation, "bottom");
    assert!(violation.to_string().lines().count() < 40, "{violation}");
}

#[test]
fn a_step_may_take_backtraces_of_its_own_while_others_report() {
    let train = || {
        let guard = collecting(Rule::Strict).warmup(0).build();
        for _ in 0..3 {
            guard.step(|| {
                (
                    std::backtrace::Backtrace::force_capture().to_string(),
                    block!(64 * MIB),
                )
            });
        }
        guard
            .finish()
            .violations
            .iter()
            .any(|violation| violation.bytes.get() == 64 * MIB as u64)
    };
    std::thread::scope(|scope| {
        assert!(
            [(); 4]
                .map(|()| scope.spawn(train))
                .into_iter()
                .all(|it| it.join().unwrap())
        )
    });
}
