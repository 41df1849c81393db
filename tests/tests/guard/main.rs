//! The guard, switched on, judging the heap.

#![deny(warnings)]

macro_rules! test {
    ($test:item) => {
        $test
    };
}

#[collapse_debuginfo(yes)]
macro_rules! alloc {
    ($device:expr, $bytes:expr) => {{
        let _: &crate::Device = &$device;
        gpu_guard_tests::block!($bytes)
    }};
}

mod allocators;
#[path = "../cases/mod.rs"]
mod cases;
mod environment;
mod exemptions;
mod functions;
mod heap;
mod hosts;
mod isolation;
mod leak_timing;
mod loops;
mod meters;
mod no_leak;
mod peak;
mod phases;
mod reports;
mod resilience;
// They pin the frames of a build that is not optimised.
#[cfg(debug_assertions)]
mod snapshots;
mod steps;
mod tasks;
mod threads;
mod trackers;
mod unmarked_tests;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

type Buffer = Vec<u8>;

/// The heap, as the cases see it.
struct Device;

impl Device {
    const MEMORY: gpu_guard::Memory = gpu_guard::Memory::Heap;

    fn new() -> Self {
        Self
    }

    fn backend(&self) -> gpu_guard::alloc::Host {
        gpu_guard::alloc::Host::new()
    }

    fn filled(&self, bytes: usize) -> Buffer {
        vec![1; bytes]
    }

    fn synchronize(&self) {}

    fn attach_thread(&self) {}

    /// The heap has no figure of its own to compare with.
    fn bytes_in_use(&self) -> Option<gpu_guard::Size> {
        None
    }
}
