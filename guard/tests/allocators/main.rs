//! The allocators over the host back end. These hold with the guard on and off.

mod buffers;
mod cache;
mod compare;
mod environment;
mod pool;
mod properties;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
