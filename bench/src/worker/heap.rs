//! The jobs that allocate on the heap.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use gpu_guard::{Guard, Heap, OnViolation, Rule, Size, Source};

use super::{ensure_judged, nested, serve, serve_turns, time};
use crate::protocol::{Absent, HostAllocator, Mode, Outcome, Policy, Request, failed};

pub static HEAP: Heap = Heap::system();

/// A program has one global allocator, and here the other sections need it to be `System`. So each
/// allocator is called through functions like those that `#[global_allocator]` generates.
pub struct Block<A: GlobalAlloc + 'static>(&'static A, *mut u8, Layout);

impl<A: GlobalAlloc> Block<A> {
    #[inline(never)]
    pub fn new(allocator: &'static A, size: usize) -> Self {
        let layout = Layout::array::<u8>(size.max(1)).expect("a size that fits in memory");
        // SAFETY: the size is not zero.
        let address = unsafe { allocator.alloc(layout) };
        if address.is_null() {
            handle_alloc_error(layout);
        }
        Self(allocator, address, layout)
    }
}

impl<A: GlobalAlloc> Drop for Block<A> {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: `new` took the block from this allocator, with this layout.
        unsafe { self.0.dealloc(self.1, self.2) }
    }
}

/// glibc gives freed memory back to the system, and the page faults that follow would hide the guard's time.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only changes a setting of `malloc`.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX)
    };
}

fn churn(allocator: &'static impl GlobalAlloc, sizes: &[usize]) -> Outcome {
    sizes
        .iter()
        .for_each(|&size| drop(black_box(Block::new(allocator, size))));
    Ok(())
}

fn is_heap(source: &Source) -> bool {
    *source == Source::Heap
}

pub fn small_blocks(allocator: HostAllocator) -> Outcome {
    // glibc's `malloc` skips its locks until a process has had a second thread, as CUPTI gives it.
    thread::scope(|scope| drop(scope.spawn(|| ())));
    // As in most programs, each doubling of the size is about as common as the last.
    let mut random = fastrand::Rng::with_seed(1);
    let sizes: Vec<usize> = (0..1000)
        .map(|_| random.usize(2048..4096) >> random.u32(0..9))
        .collect();
    let serve = |batch: &dyn Fn() -> Outcome| serve_turns("", |_| time(sizes.len(), batch));
    match allocator {
        HostAllocator::System => serve(&|| churn(&System, &sizes)),
        HostAllocator::Heap => {
            // Only a large block tells guards that there is a `Heap`.
            churn(&HEAP, &[4096])?;
            let guard = Guard::builder().build();
            serve(&|| guard.step(|| churn(&HEAP, &sizes)))?;
            ensure_judged(&guard.finish(), is_heap)
        }
        HostAllocator::Dhat => {
            let _profiler = dhat::Profiler::builder().testing().build();
            serve(&|| churn(&dhat::Alloc, &sizes))
        }
    }
}

/// A turn's figure is the mean of the threads' own.
pub fn threads(count: usize) -> Outcome {
    const SIZES: [usize; 100] = [1 << 20; 100];
    let start = Barrier::new(count);
    let work = |mode| {
        let guard = (mode == Mode::Watched).then(|| Guard::builder().rule(Rule::NoGrowth).build());
        start.wait();
        let Some(guard) = guard else {
            return time(SIZES.len(), || nested(|| churn(&System, &SIZES)));
        };
        let figure = time(SIZES.len(), || {
            guard.step(|| nested(|| churn(&HEAP, &SIZES)))
        });
        ensure_judged(&guard.finish(), is_heap).and(figure)
    };
    serve_turns("", |mode| {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(|| work(mode))).collect();
            let figures = threads
                .into_iter()
                .map(|thread| thread.join().expect("a healthy loop"));
            Ok(figures.sum::<Outcome<f64>>()? / count as f64)
        })
    })
}

/// Sizes and addresses vary from step to step, so nothing can be kept for each of either.
pub fn own_memory(policy: Policy) -> Outcome {
    const BLOCKS: usize = 10;
    let (on_violation, rule, threshold) = match policy {
        Policy::Panic => (OnViolation::Panic, Rule::NoGrowth, Size::mib(1)),
        Policy::NoLeak => (OnViolation::Panic, Rule::NoLeak, Size::kib(64)),
        Policy::Warn => (OnViolation::Warn, Rule::Strict, Size::kib(4)),
        Policy::Collect => (OnViolation::Collect, Rule::Strict, Size::kib(4)),
    };
    let guard = Guard::builder()
        .on_violation(on_violation)
        .rule(rule)
        .threshold(threshold)
        .build();
    let (mut random, mut events) = (fastrand::Rng::with_seed(1), 0);
    let mut held_over = std::collections::VecDeque::new();
    serve("", |request| {
        let Request::ResidentAfter(wanted) = request else {
            return Err(failed(format!("this job cannot answer {request:?}")));
        };
        while rule == Rule::NoLeak && events < wanted {
            guard.step(|| {
                held_over.push_back(Block::new(&HEAP, random.usize(4096..8192)));
                held_over.drain(..held_over.len().saturating_sub(100));
            });
            events += 1;
        }
        while events < wanted {
            guard.step(|| drop([(); BLOCKS].map(|()| Block::new(&HEAP, random.usize(4096..8192)))));
            events += 2 * BLOCKS as u64;
        }
        Ok(resident()?.get() as f64)
    })?;
    let report = guard.finish();
    if rule == Rule::Strict && report.violations.is_empty() {
        return Err(failed("the guard found no violation"));
    }
    ensure_judged(&report, is_heap)
}

fn resident() -> Outcome<Size> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    // The first leaves out the program's code, but some sandboxes have only the second.
    let field = ["RssAnon:", "VmRSS:"]
        .iter()
        .find_map(|name| status.split_once(name));
    let kib = field.and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kib.map(Size::kib)
        .ok_or_else(|| Absent::Skipped("/proc/self/status gives no resident size".into()))
}
