#![doc = include_str!("../README.md")]

#[cfg(feature = "burn-0.21")]
mod backends;
mod pool;

#[cfg(feature = "burn-0.21")]
pub use backends::{PooledBackend, try_watch, watch};
pub use pool::{Error, Watch};

/// Starts to watch the pool of a `&burn::tensor::Device`, in burn 0.22 and later. Call it before the loop,
/// on the loop's thread. With the guard off it does nothing.
///
/// It is a macro so that it uses your own version of burn.
///
/// # Panics
///
/// If the guard would be blind, with an [`Error`]'s message.
#[macro_export]
macro_rules! watch {
    ($device:expr) => {{
        let device: &::burn::tensor::Device = $device;
        let owned = device.clone();
        $crate::Watch::__start(
            // The guard knows by this name that the total includes a cache.
            "burn's device pools",
            // This runs what fusion has queued. Unlike `flush`, it does not wait for the GPU.
            move || Some(owned.memory_pool_usage()?.bytes_in_use as u64),
            |floats| ::burn::tensor::Tensor::<1>::zeros([floats], device),
        )
        .unwrap_or_else(|error| ::std::panic!("gpu-guard: {error}"))
    }};
}
