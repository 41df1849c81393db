//! The sources: what tells the guard of allocations, and which of them are live.

mod calls;
mod driver;
mod mapping;
pub(crate) mod tap;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use driver::{Access, access, probe_refills, start};

use crate::driver::cuda;
use crate::engine::Rules;
use crate::{Memory, Source};

/// Something that stays true once it has been seen.
struct Seen(AtomicBool);

static HEAP: Seen = Seen::never();
static HOST_ALLOCATOR: Seen = Seen::never();
static CUDA_ALLOCATOR: Seen = Seen::never();
static CUDA: Seen = Seen::never();

impl Seen {
    const fn never() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Writes only once, so that threads can share the cache line.
    #[inline]
    fn note(&self) {
        if !self.get() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Finds out whether `Heap` is the global allocator, and whether the program uses CUDA. A driver
/// that the program never calls is nothing to watch.
pub(crate) fn survey() {
    if !HEAP.get() {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(
            crate::heap::SMALLEST,
        )));
    }
    if !CUDA.get() && cuda::driver().is_some_and(|driver| driver.devices_in_use().next().is_some())
    {
        CUDA.note();
    }
}

pub(crate) fn cuda_in_use() -> bool {
    CUDA.get()
}

/// The live sources that see memory which `rules` judge.
pub(crate) fn sources(rules: &Rules, cupti: bool, counters: bool) -> Vec<Source> {
    let (device, heap) = (rules.judges(Memory::Device), rules.judges(Memory::Heap));
    let any_cuda = device || rules.judges(Memory::Pinned) || rules.judges(Memory::Managed);
    let driver = match access() {
        Some(Access::Cupti(subscription)) if cupti && any_cuda && CUDA.get() => {
            Some(Source::Driver {
                cupti: subscription.version.clone(),
            })
        }
        _ => (counters && device && CUDA.get()).then_some(Source::Counters),
    };
    let allocators = (device && CUDA_ALLOCATOR.get()) || (heap && HOST_ALLOCATOR.get());
    let others = [
        allocators.then_some(Source::Allocators),
        (heap && HEAP.get()).then_some(Source::Heap),
    ];
    driver
        .into_iter()
        .chain(others.into_iter().flatten())
        .collect()
}
