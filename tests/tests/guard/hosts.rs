//! The guard does its host no harm: across forks, on small stacks, on terminals and with many stacks.

use std::os::unix::process::CommandExt;
use std::panic;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use gpu_guard::{Check, Guard, NoticeKind, OnViolation, Rule, Size, guarded, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

/// Runs `work` in a forked child, and returns its exit status. A child that hangs dies of `SIGALRM`.
fn forked(work: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the child leaves through `exit`, and the pointer is to a live local.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(20);
                work();
                std::process::exit(0)
            }
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    status
}

#[test]
fn a_thousand_forks_beside_allocating_threads_neither_hang_nor_speak() {
    let ran = in_child(&[], || {
        let stop = AtomicBool::new(false);
        let builder = collecting(Rule::NoLeak).threads(gpu_guard::Threads::All);
        let guard = builder.name("parent").build();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        block!(8 * KIB);
                    }
                });
            }
            let mut statuses = Vec::new();
            guard.step(|| {
                statuses.extend(
                    (0..1000)
                        .map(|round| match round % 4 {
                            0 => forked(|| ()),
                            1 => forked(|| (0..100).for_each(|_| drop(block!(8 * KIB)))),
                            2 => forked(|| {
                                gpu_guard::allow("child", || guard.step(|| guard.rearm()))
                            }),
                            _ => {
                                let mut command = Command::new("true");
                                // SAFETY: glibc's allocator works after a fork.
                                unsafe {
                                    command.pre_exec(|| {
                                        libc::alarm(20);
                                        block!(MIB);
                                        Ok(())
                                    })
                                };
                                command.status().unwrap().code().unwrap_or(-1)
                            }
                        })
                        .take_while(|&status| status == 0),
                );
            });
            stop.store(true, Relaxed);
            assert_eq!(statuses.len(), 1000);
        });
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(
        ran.stderr.matches("`parent` judged nothing").count(),
        1,
        "{}",
        ran.stderr
    );
}

#[test]
fn a_forked_child_does_not_wait_for_a_tracker_of_another_thread() {
    let use_tracker = || {
        let tracker = gpu_guard::Tracker::new("arena");
        tracker.allocated(1, Size::kib(8), tracker.host());
        tracker.freed(1);
    };
    let ran = in_child(&[], || {
        use_tracker();
        thread::spawn(move || {
            loop {
                use_tracker();
            }
        });
        assert!((0..300).all(|_| forked(use_tracker) == 0));
    });
    assert!(ran.succeeded(), "{ran:#?}");
}

#[test]
fn a_guard_in_a_child_of_several_threads_says_that_it_is_off() {
    #[gpu_guard::steady_state(warmup = 0)]
    fn handle() {
        block!(MIB);
    }
    let ran = in_child(&[], || {
        thread::spawn(thread::park);
        block!(MIB);
        // The children must not wait for this lock, which another thread holds at each fork.
        let (locked, is_locked) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let _stderr = std::io::stderr().lock();
            locked.send(()).unwrap();
            thread::park();
        });
        is_locked.recv().unwrap();
        let train = || {
            Guard::builder()
                .warmup(0)
                .build()
                .step(|| drop(block!(MIB)))
        };
        assert_eq!([forked(train), forked(handle)], [0, 0]);
    });
    assert!(ran.succeeded(), "{ran:#?}");
    let warnings = ran.stderr.matches("nothing is judged in this process");
    assert_eq!(warnings.count(), 2, "{}", ran.stderr);
}

#[test]
fn under_warn_a_gauge_or_flush_that_panics_is_given_up() {
    let _gauge = gpu_guard::gauge("pool", || panic!("poisoned"));
    let _flush = gpu_guard::flush(|| panic!("device lost"));
    let guard = Guard::builder().on_violation(OnViolation::Warn).build();
    (0..5).for_each(|_| guard.step(|| gpu_guard::allow("checkpoint", || ())));
    let report = guard.finish();
    let kinds: Vec<_> = report.notices.iter().map(|notice| notice.kind).collect();
    assert_eq!((report.steps, kinds), (5, vec![NoticeKind::Panicked; 2]));
    assert_says(&report, &["the gauge `pool` panicked", "a flush panicked"]);
    assert!(!format!("{:?}", report.watched).contains("pool"));
}

#[test]
fn a_gauge_that_panics_leaves_no_step_open() {
    let hook = gpu_guard::gauge("pool", || panic::panic_any(String::from("poisoned")));
    let guard = collecting(Rule::NoGrowth).build();
    assert_eq!(panic_of(|| guard.step(|| ())), "poisoned");
    drop(hook);
    (0..3).for_each(|_| guard.step(|| ()));
    assert_silent(&guard.finish());
}

#[test]
fn a_thread_with_a_48_kib_stack_gets_its_report() {
    let traces = tempfile::tempdir().unwrap();
    let ran = in_child(
        &[("GPU_GUARD_TRACE", traces.path().to_str().unwrap())],
        || {
            for rule in [Rule::Strict, Rule::NoGrowth, Rule::NoLeak] {
                let train = move || {
                    let (guard, mut kept) = (Guard::builder().rule(rule).build(), Vec::new());
                    (0..20).for_each(|_| guard.step(|| kept.push(block!(MIB))));
                    guard.finish()
                };
                let small = thread::Builder::new().stack_size(48 * KIB);
                let panic = small.spawn(train).unwrap().join().unwrap_err();
                assert_says(
                    &panic.downcast::<String>().unwrap(),
                    &["kept.push(block!(MIB))"],
                );
            }
        },
    );
    assert!(ran.succeeded(), "{ran:#?}");
}

/// Allocates from a stack that no other `number` has.
#[inline(never)]
fn from_stack(number: u32, depth: u32) -> Vec<u8> {
    match (depth, number % 2) {
        (0, _) => block!(4 * KIB),
        (_, 0) => std::hint::black_box((from_stack(number / 2, depth - 1), 0u8)).0,
        _ => std::hint::black_box((from_stack(number / 2, depth - 1), 1u16)).0,
    }
}

/// With time that grew as their square, this would take hours.
#[test]
fn five_thousand_violating_stacks_are_all_reported() {
    for stacks_a_step in [5000, 1] {
        let guard = collecting(Rule::Strict).threshold(Size::kib(4)).build();
        guard.step(|| ());
        for first in (0..5000).step_by(stacks_a_step as usize) {
            guard.step(|| (first..first + stacks_a_step).for_each(|it| drop(from_stack(it, 13))));
        }
        assert_eq!(guard.finish().violations.len(), 5000);
    }
}

#[test]
fn one_leak_among_overlapping_calls_is_one_violation_of_its_own_size() {
    #[steady_state(rule = "no_growth", spike = "off")]
    async fn handle(leaks: bool) {
        let scratch = block!(2 * MIB);
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        if leaks {
            std::mem::forget(scratch);
        }
    }
    let serve = || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime
            .worker_threads(8)
            .enable_time()
            .build()
            .unwrap()
            .block_on(async {
                let client = |client| async move {
                    for call in 0..60 {
                        handle((client, call) == (7, 30)).await;
                    }
                };
                let mut clients = tokio::task::JoinSet::from_iter((0..100).map(client));
                while clients.join_next().await.is_some() {}
            });
    };
    let traces = tempfile::tempdir().unwrap();
    for variables in [
        &[][..],
        &[("GPU_GUARD_TRACE", traces.path().to_str().unwrap())],
    ] {
        let ran = in_child(variables, serve);
        assert_eq!(
            ran.stderr.matches("panicked at").count(),
            1,
            "{}",
            ran.stderr
        );
        assert_says(
            &ran.stderr,
            &["grew by 2.00 MiB", "2.00 MiB kept in 1 block"],
        );
    }
    let replay = gpu_guard_tests::program::report(traces.path(), &[]);
    assert_says(
        &replay.stdout,
        &["1 violation in", "2.00 MiB kept in 1 block"],
    );
}

#[test]
fn a_panic_points_at_the_users_step() {
    #[steady_state(warmup = 0)] // panics
    async fn async_step() {
        block!(MIB);
    }
    #[guarded]
    fn leaking_loop() {
        #[steady_state(rule = "no_leak")] // panics
        for _ in 0..20 {
            std::mem::forget(block!(MIB));
        }
    }
    let ran = in_child(&[], || {
        let positions = Arc::new(Mutex::new(Vec::new()));
        let seen = positions.clone();
        panic::set_hook(Box::new(move |info| {
            let at = info.location().unwrap();
            seen.lock()
                .unwrap()
                .push((at.file().to_owned(), at.line() as usize));
        }));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let guard = Guard::builder().warmup(0).build();
        let awaiting = async {
            guard.step_async(async { block!(MIB) }).await; // panics
        };
        panic_of(|| runtime.block_on(async_step()));
        panic_of(leaking_loop);
        panic_of(|| runtime.block_on(awaiting));
        drop(panic::take_hook());
        let marked = (1..).zip(include_str!("hosts.rs").lines());
        let marked = marked.filter(|(_, line)| line.ends_with("// panics"));
        let expected: Vec<_> = marked.map(|(line, _)| (file!().to_owned(), line)).collect();
        assert_eq!(*positions.lock().unwrap(), expected);
    });
    assert!(ran.succeeded(), "{ran:#?}");
}

#[test]
fn names_and_reasons_cannot_steer_a_terminal() {
    const NAME: &str = "a\x1b[2J\r\nb\u{9b}\u{202e}";
    let ran = in_child(&[], || {
        let used = std::sync::atomic::AtomicU64::new(0);
        let _gauge = gpu_guard::gauge(NAME, move || used.fetch_add(2 << 20, Relaxed));
        let builder = Guard::builder().name(NAME).on_violation(OnViolation::Warn);
        let (guard, adopter) = (builder.build(), gpu_guard::Adopter::current());
        for _ in 0..3 {
            guard.step(|| {
                gpu_guard::allow_up_to(NAME, 8192, || [block!(8 * KIB), block!(8 * KIB)]);
                let (worker, adopter) = (thread::Builder::new().name(NAME.into()), adopter.clone());
                worker
                    .spawn(move || adopter.adopt(|| block!(MIB)))
                    .unwrap()
                    .join()
                    .unwrap();
            });
        }
        let report = guard.finish();
        assert_eq!(
            (&*report.name, report.violations[0].check),
            (NAME, Check::Allocation)
        );
        eprintln!("{report}");
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert!(
        !ran.stderr.contains(['\x1b', '\r', '\u{9b}', '\u{202e}'])
            && !ran.stderr.contains("\nb\\u")
    );
    let shown = r"a\u{1b}[2J\r\nb\u{9b}\u{202e}";
    for before in ["(`", "thread `", "gauge `", "allowed: ", "what `"] {
        assert_says(&ran.stderr, &[&format!("{before}{shown}")]);
    }
}

#[test]
#[guarded]
fn options_may_be_constants() {
    const WARM_UP: usize = 3;
    const LARGE: &str = "8 KiB";
    mod limits {
        pub const HEADROOM: gpu_guard::Size = gpu_guard::Size::kib(64);
    }
    #[steady_state(warmup = WARM_UP, threshold = LARGE)]
    #[expect(
        clippy::needless_return,
        reason = "clippy must not find this unfulfilled"
    )]
    fn step() -> Vec<u8> {
        return block!(8 * KIB);
    }
    let (report, _) = outcome_of(|| (0..9).for_each(|_| drop(step())));
    assert_verdict(&report.violations[0], Check::Allocation, 4, 8 * KIB);
    let (report, _) = outcome_of(|| {
        #[steady_state(rule = "no_growth", warmup = 2 * WARM_UP, threshold = 1 << 20, spike = limits::HEADROOM)]
        for step in 1..=9 {
            block!(step * 64 * KIB);
        }
    });
    assert_verdict(&report.violations[0], Check::Spike, 7, 64 * KIB);
}
