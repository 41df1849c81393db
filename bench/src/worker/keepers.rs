//! The jobs that look for keepers, and the global allocator that they need.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use gpu_guard::{Guard, Heap, OnViolation, Report, Rule, Size, Threads};

use super::serve;
use crate::protocol::{Absent, Outcome, Request, failed};

/// `Heap` in a worker that has keepers on, and `System` in all others.
struct Chosen;

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;
static HEAP: Heap = Heap::system();

static HAS_KEEPERS: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the name is terminated, and nothing here changes the environment.
    !unsafe { libc::getenv(c"GPU_GUARD_KEEPERS".as_ptr()) }.is_null()
});

macro_rules! forward {
    ($($method:ident($($name:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $method(&self, $($name: $type),*) -> $result {
            // SAFETY: the caller's promises are passed on.
            unsafe { if *HAS_KEEPERS { HEAP.$method($($name),*) } else { System.$method($($name),*) } }
        }
    )*};
}

// SAFETY: every call of a process goes to the same allocator.
unsafe impl GlobalAlloc for Chosen {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout) -> ();
        realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8;
    }
}

/// `numbers` is how much `f64` data lies beside the leak, in blocks of 4 MiB.
pub fn scan(blocks: usize, numbers: Size) -> Outcome {
    const BLOCK: usize = 4 << 20;
    let numbers = (0..numbers.get() as usize / BLOCK).map(|_| vec![0.1f64; BLOCK / 8]);
    let _numbers = black_box(numbers.collect::<Vec<_>>());
    // The first report of a process loads its debug information.
    time_verdict(1000)?;
    serve("", |request| match request {
        Request::Turn(_) => time_verdict(blocks),
        other => Err(failed(format!("this job cannot answer {other:?}"))),
    })
}

/// The nanoseconds that a step's end takes to scan that many leaked blocks and name their keeper.
fn time_verdict(blocks: usize) -> Outcome<f64> {
    const WARM_UP: usize = 10;
    let guard = Guard::builder()
        .rule(Rule::NoGrowth)
        .warmup(WARM_UP as u64)
        .threshold(Size::kib(1))
        .on_violation(OnViolation::Collect)
        .build();
    let mut kept: Vec<Box<Vec<u64>>> = Vec::with_capacity(blocks / 2 + 100);
    let mut verdict = 0.0;
    for entries in [blocks / 2 / WARM_UP; WARM_UP].into_iter().chain([100]) {
        let ended = guard.step(|| {
            (0..black_box(entries)).for_each(|_| kept.push(Box::new(vec![7; 4])));
            Instant::now()
        });
        verdict = ended.elapsed().as_nanos() as f64;
    }
    ensure_keeper(&guard.finish()).map(|()| verdict)
}

/// A turn is answered with the longest that a thread with no guard has waited to free a block.
pub fn scanning_guards(count: usize) -> Outcome {
    const HEALTHY_BLOCKS: u64 = 500_000;
    let _healthy = black_box(Vec::from_iter((0..HEALTHY_BLOCKS).map(Box::new)));
    let is_over = AtomicBool::new(false);
    let stall = thread::scope(|scope| {
        let bystander = scope.spawn(|| longest_free(&is_over));
        let guards = Vec::from_iter((0..count).map(|_| scope.spawn(leak_and_find_keeper)));
        let outcomes = Vec::from_iter(guards.into_iter().map(|it| it.join()));
        is_over.store(true, Relaxed);
        for outcome in outcomes {
            outcome.map_err(|_| failed("a guarded thread has panicked"))??;
        }
        bystander
            .join()
            .map_err(|_| failed("a thread has panicked"))
    })?;
    serve("", |request| match request {
        Request::Turn(_) => Ok(stall.as_nanos() as f64),
        Request::PeakResident => peak_resident(),
        other => Err(failed(format!("this job cannot answer {other:?}"))),
    })
}

fn longest_free(is_over: &AtomicBool) -> Duration {
    let mut longest = Duration::ZERO;
    while !is_over.load(Relaxed) {
        let (block, started) = (black_box(Box::new(0u64)), Instant::now());
        drop(block);
        longest = longest.max(started.elapsed());
        thread::sleep(Duration::from_millis(1));
    }
    longest
}

fn leak_and_find_keeper() -> Outcome {
    let guard = Guard::builder()
        .rule(Rule::NoLeak)
        .threads(Threads::Current)
        .on_violation(OnViolation::Collect)
        .build();
    let mut kept = Vec::new();
    for _ in 0..100 {
        guard.step(|| kept.push(black_box(vec![1u8; 8 << 10])));
        thread::sleep(Duration::from_millis(1));
    }
    ensure_keeper(&guard.finish())
}

pub fn reserve(more: Size) -> Outcome {
    let mut numbers = black_box(vec![1u64; 1024]);
    numbers.reserve(more.get() as usize / size_of::<u64>());
    black_box(&mut numbers);
    serve("", |request| match request {
        Request::PeakResident => peak_resident(),
        other => Err(failed(format!("this job cannot answer {other:?}"))),
    })
}

fn peak_resident() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.split_once("VmHWM:");
    let kib = field.and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kib.map(|kib| Size::kib(kib).get() as f64)
        .ok_or_else(|| Absent::Skipped("/proc/self/status gives no peak resident size".into()))
}

fn ensure_keeper(report: &Report) -> Outcome {
    match report.violations.iter().any(|it| !it.keepers.is_empty()) {
        true => Ok(()),
        false => Err(failed(format!("no keeper was found\n{report}"))),
    }
}
