//! Async steps.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_guard::{Adopter, Check, Rule, allow_async, guarded, steady_state, warm_up};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;
use tokio::task::yield_now;

fn block_on<F: Future>(future: F) -> F::Output {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(4)
        .enable_time()
        .build()
        .unwrap()
        .block_on(future)
}

/// Polls each time on a new thread, as a work-stealing runtime may.
fn hop<F: Future<Output: Send> + Send>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    loop {
        let poll = || {
            future
                .as_mut()
                .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
        };
        match std::thread::scope(|scope| scope.spawn(poll).join()) {
            Ok(std::task::Poll::Ready(output)) => return output,
            Ok(std::task::Poll::Pending) => {}
            Err(payload) => std::panic::resume_unwind(payload),
        }
    }
}

#[guarded]
async fn serve(leak_from: usize) -> Result<usize, Box<dyn std::error::Error + Send + Sync>> {
    let mut kept = Vec::new();
    #[steady_state(rule = "no_growth")]
    for request in 1..="20".parse()? {
        let scratch = block!(4 * MIB);
        yield_now().await;
        kept.extend((request >= leak_from).then(|| block!(2 * MIB)));
        yield_now().await;
        drop(scratch);
    }
    Ok(kept.len())
}

#[test]
fn a_loops_step_follows_its_task_from_thread_to_thread() {
    assert_eq!(hop(serve(99)).unwrap(), 0);
    assert_says(
        &panic_of(|| hop(serve(7))),
        &["grew by 2.00 MiB", "::serve`, step 7"],
    );
}

#[test]
fn of_many_spawned_tasks_only_the_one_that_leaks_fails() {
    let failed = block_on(async {
        let tasks: Vec<_> = (0..16)
            .map(|n| tokio::spawn(serve(if n == 5 { 10 } else { 99 })))
            .collect();
        let mut failed = Vec::new();
        for (n, task) in tasks.into_iter().enumerate() {
            failed.extend(task.await.is_err().then_some(n));
        }
        failed
    });
    assert_eq!(failed, [5]);
}

#[test]
fn overlapping_calls_share_a_guard_and_do_not_count_each_others_temporaries() {
    #[steady_state(rule = "no_growth")]
    async fn handle(kept: Option<Arc<Mutex<Vec<Vec<u8>>>>>) {
        let scratch = block!(4 * MIB);
        tokio::time::sleep(Duration::from_millis(1)).await;
        kept.inspect(|kept| kept.lock().unwrap().push(scratch));
    }
    block_on(async {
        for at_once in [4, 1, 32, 8] {
            tokio::task::JoinSet::from_iter((0..at_once).map(|_| handle(None)))
                .join_all()
                .await;
        }
        let kept = Arc::default();
        let error = tokio::spawn(handle(Some(Arc::clone(&kept))))
            .await
            .unwrap_err();
        assert_says(
            &error.into_panic().downcast::<String>().unwrap(),
            &["grew by 4.00 MiB", "step 46"],
        );
    });
}

#[test]
#[guarded]
fn a_sibling_in_the_same_task_is_not_judged() {
    let report = report_of(|| {
        let guarded = async {
            #[steady_state]
            for _ in 0..5 {
                yield_now().await;
            }
        };
        let sibling = async {
            for _ in 0..5 {
                block!(8 * MIB);
                yield_now().await;
            }
        };
        block_on(async { tokio::join!(guarded, sibling) });
    });
    assert_silent(&report);
}

#[test]
fn a_cancelled_step_frees_its_blocks_and_its_violation_is_not_lost() {
    let cancel = |guard: &gpu_guard::Guard| {
        let step = guard.step_async(async {
            let _scratch = block!(8 * MIB);
            std::future::pending::<()>().await;
        });
        assert!(
            block_on(async { tokio::time::timeout(Duration::from_millis(1), step).await }).is_err()
        );
    };
    let guard = collecting(Rule::NoGrowth).build();
    for _ in 0..4 {
        guard.step(|| ());
        cancel(&guard);
    }
    let report = guard.finish();
    assert_silent(&report);
    assert_eq!(report.steps, 4);

    let guard = gpu_guard::Guard::builder().build();
    guard.step(|| ());
    cancel(&guard);
    assert_says(
        &panic_of(|| guard.step(|| ())),
        &["8.00 MiB allocated", "step 2"],
    );
}

#[test]
fn allow_async_is_open_only_while_its_future_is_polled() {
    let guard = collecting(Rule::Strict).warmup(0).build();
    hop(guard.step_async(async {
        let save = allow_async("checkpoint", async {
            yield_now().await;
            block!(8 * MIB);
            yield_now().await;
        });
        let beside = async {
            yield_now().await;
            block!(2 * MIB);
        };
        tokio::join!(save, beside);
    }));
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Allocation, 1, 2 * MIB);
    assert_eq!(report.allowed[0].allocations, 1);
}

#[test]
fn a_worker_adopted_by_a_suspended_step_is_judged() {
    let guard = collecting(Rule::Strict).warmup(0).build();
    block_on(guard.step_async(async {
        let adopter = Adopter::current();
        let work = move || {
            std::thread::sleep(Duration::from_millis(5));
            adopter.adopt(|| block!(2 * MIB))
        };
        tokio::task::spawn_blocking(work).await.unwrap();
    }));
    assert_verdict(&guard.finish().violations[0], Check::Allocation, 1, 2 * MIB);
}

#[test]
fn async_methods_of_every_kind_are_judged_in_their_body() {
    struct Model(Vec<u8>);
    impl Model {
        #[warm_up]
        async fn first_pass(&mut self) -> &[u8] {
            self.0 = block!(4 * MIB);
            &self.0
        }
    }
    #[async_trait::async_trait]
    trait Step {
        async fn step(&mut self, size: usize) -> Box<dyn Send>;
    }
    #[async_trait::async_trait]
    impl Step for Model {
        #[steady_state]
        async fn step(&mut self, size: usize) -> Box<dyn Send> {
            yield_now().await;
            self.0 = block!(size); // blame: method
            Box::new(size)
        }
    }
    let (report, _) = outcome_of(|| {
        let mut model = Model(Vec::new());
        block_on(model.first_pass());
        block_on(model.step(2 * MIB));
    });
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_blames(&report.violations[0], "method");
}

#[test]
#[guarded]
fn a_loop_in_an_async_closure_is_suspended_too() {
    let train = async |steps: u64| -> Result<u64, std::num::ParseIntError> {
        #[steady_state]
        for _ in 0..steps {
            yield_now().await;
        }
        Ok("1".parse::<u64>()? + steps)
    };
    let sibling = async {
        for _ in 0..5 {
            block!(8 * MIB);
            yield_now().await;
        }
    };
    assert_silent(&report_of(|| {
        assert_eq!(block_on(async { tokio::join!(train(5), sibling) }).0, Ok(6))
    }));
}

#[test]
fn allow_async_covers_the_workers_that_it_waits_for() {
    let guard = collecting(Rule::Strict).warmup(0).build();
    block_on(guard.step_async(allow_async("checkpoint", async {
        let adopter = Adopter::current();
        let save = move || {
            std::thread::sleep(Duration::from_millis(5));
            adopter.adopt(|| block!(2 * MIB))
        };
        tokio::task::spawn_blocking(save).await.unwrap();
    })));
    let report = guard.finish();
    assert_silent(&report);
    assert_eq!(report.allowed[0].allocations, 1);
}

#[test]
fn a_function_that_returns_a_boxed_block_is_judged_in_the_block() {
    type BoxFuture = std::pin::Pin<Box<dyn Future<Output = ()>>>;
    trait Boxed: Future<Output = ()> + Sized + 'static {
        fn boxed(self) -> BoxFuture {
            Box::pin(self)
        }
    }
    impl<F: Future<Output = ()> + 'static> Boxed for F {}
    #[steady_state]
    fn step() -> BoxFuture {
        async { drop(block!(4 * MIB)) }.boxed()
    }
    let (report, _) = outcome_of(|| (0..3).for_each(|_| block_on(step())));
    assert_verdict(&report.violations[0], Check::Allocation, 2, 4 * MIB);
}

#[test]
fn a_future_is_held_once() {
    #[steady_state]
    #[guarded]
    async fn step() {
        let state = [0u8; 10_000];
        yield_now().await;
        std::hint::black_box(&state);
    }
    assert!(size_of_val(&step()) < 11_000);
}
