//! The guard, switched on, judging the heap.

#![deny(warnings)]

mod functions;
mod loops;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();
