//! The allocators under a guard, over the host back end.

mod examples;
mod forecast;
mod judged;

/// It sees the host back end's blocks too, and they must still count once.
#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

fn backend() -> gpu_guard::alloc::Host {
    gpu_guard::alloc::Host::new()
}

judged::tests!();
