//! Long stretches of calls on one thread wait in the ledger's backlog, which must change no report.

use std::pin::pin;
use std::task::{Context, Waker};

use cudarc::driver::sys;
use fastrand::Rng;
use gpu_guard::alloc::{Allocator, Cuda, GuardedAllocator};
use gpu_guard::{Builder, Guard, Report, Rule, Threads};
use gpu_guard_tests::verdict::*;

use super::calls::*;

struct Program<'a> {
    guard: &'a Guard,
    may_wait: bool,
    random: Rng,
    live: Vec<u64>,
    wrapper: &'a GuardedAllocator<Cuda>,
}

impl Program<'_> {
    /// A new scope leaves no call waiting.
    fn settle(&self) {
        (!self.may_wait).then(|| gpu_guard::collect(|| ()));
    }

    fn take(&mut self) -> u64 {
        let block = self.live.swap_remove(self.random.usize(..self.live.len()));
        self.settle();
        block
    }

    fn allocate(&mut self) {
        let size = self.random.usize(1..=8) * 256 * KIB;
        self.live.push(pooled(size));
        self.settle();
    }

    /// It replaces blocks of any age, at one of two lines.
    fn churn(&mut self, calls: usize) {
        for _ in 0..calls {
            match self.random.bool() {
                true => self.allocate(),
                false => self.live.push(pooled(64 * KIB)),
            }
            free_async(self.take());
        }
    }

    fn on_another_thread(&mut self, work: fn(&mut Self)) {
        std::thread::scope(|scope| _ = scope.spawn(|| (use_device(0), work(self)).1));
    }

    fn step(&mut self) {
        self.churn(20);
        match self.random.u8(..12) {
            0 => self.allocate(),
            1 => free(self.take()),
            2 => self.on_another_thread(|it| free_async(it.take())),
            3 => self.on_another_thread(|it| it.churn(3)),
            4 => gpu_guard::allow("cache", || self.churn(20)),
            5 => gpu_guard::allow_up_to("cache", "2 MiB", || self.churn(20)),
            6 => self.guard.rearm(),
            7 => _ = self.guard.stats(),
            8 => drop(self.wrapper.alloc::<u8>(SIZE).unwrap()),
            9 => collecting(Rule::NoGrowth).build().step(|| self.churn(20)),
            10 => {
                let future = pin!(gpu_guard::allow_async("cache", async { self.churn(20) }));
                assert!(
                    future
                        .poll(&mut Context::from_waker(Waker::noop()))
                        .is_ready()
                );
            }
            _ => free(plain(SIZE)),
        }
        self.churn(20);
    }
}

fn run(rule: Rule, seed: u64, may_wait: bool, wrapper: &GuardedAllocator<Cuda>) -> String {
    let live = (0..40).map(|_| pooled(MIB)).collect();
    let guard = collecting(rule).threads(Threads::Current).build();
    let mut program = Program {
        guard: &guard,
        may_wait,
        random: Rng::with_seed(seed),
        live,
        wrapper,
    };
    (0..100).for_each(|_| guard.step(|| program.step()));
    let live = program.live;
    let Report {
        violations,
        mut usage,
        allowed,
        ..
    } = guard.finish();
    live.into_iter().for_each(free_async);
    assert!(rule == Rule::NoLeak || !violations.is_empty());
    usage.retain(|it| it.place.to_string() == "cuda:0");
    let violations = Vec::from_iter(violations.iter().map(ToString::to_string));
    format!("{:#?}", (violations, usage, allowed))
}

driver_test! {
    fn calls_that_wait_give_the_same_report() {
        let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
        let wrapper = GuardedAllocator::new(Cuda::new(stream));
        for (rule, seed) in [Rule::Strict, Rule::NoGrowth, Rule::NoLeak].into_iter().zip(0..) {
            // The optimiser would give each pass of a short loop its own stacks.
            let runs = (0..std::hint::black_box(2)).map(|it| run(rule, seed, it == 0, &wrapper));
            let runs: Vec<_> = runs.collect();
            assert_eq!(runs[0], runs[1], "{rule}");
        }
    }
}

/// In a guard's last step, `last` follows calls on a stream that have yet to be recorded.
fn after_waiting_calls(builder: Builder, last: impl Fn(&Guard, sys::CUstream)) -> Report {
    use_device(0);
    let (guard, stream) = (builder.build(), new_stream());
    for step in 1..=STEPS {
        guard.step(|| {
            for _ in 0..20 {
                ok(unsafe { sys::cuMemFreeAsync(pooled_on(stream, KIB), stream) });
            }
            (step == STEPS).then(|| last(&guard, stream));
        });
    }
    guard.finish()
}

driver_test! {
    fn the_statistics_include_calls_that_wait() {
        after_waiting_calls(no_growth(), |guard, stream| {
            pooled_on(stream, SIZE);
            assert_eq!(guard.stats().usage[0].peak.get(), SIZE as u64);
        });
    }
}

driver_test! {
    fn a_capture_marks_its_blocks_though_calls_wait() {
        let report = after_waiting_calls(collecting(Rule::Strict), |_, stream| unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            ok(sys::cuStreamBeginCapture_v2(stream, mode));
            ok(sys::cuMemFreeAsync(pooled_on(stream, SIZE), stream));
            ok(sys::cuGraphDestroy(output(|graph| sys::cuStreamEndCapture(stream, graph))));
        });
        assert_says(&report, &["a stream capture recorded this allocation"]);
    }
}
