#![doc = include_str!("../README.md")]

mod devices;
mod hooks;

use std::sync::Arc;

use gpu_guard::Tracker;
use tch::{Device, TchError};

use devices::WatchedDevice;
use hooks::BackwardHere;

/// Why a device cannot be watched. Each message says what to change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device is neither the CPU nor a CUDA device.
    #[error("libtorch has no hook for tensors on {0:?}; watch a run on the CPU or on CUDA instead")]
    Unsupported(Device),
    /// This crate was built without its hook for CUDA.
    #[error("tensors on CUDA would go unseen; turn on the feature `cuda` of gpu-guard-tch")]
    NoCudaFeature,
    /// The probe's tensor could not be made.
    #[error(
        "libtorch cannot make a tensor on {device:?}; check that the device exists, and that the \
         program is linked to libtorch_cuda: {}",
        cause.to_string().lines().next().unwrap_or_default()
    )]
    #[non_exhaustive]
    NoTensor {
        /// The device that was to be watched.
        device: Device,
        /// What libtorch said.
        cause: TchError,
    },
    /// The probe's tensor did not pass through the hook.
    #[error(
        "a probe tensor on {0:?} went unseen; use libtorch's own caching allocator, without \
         `backend:cudaMallocAsync` in PYTORCH_CUDA_ALLOC_CONF and without PYTORCH_NO_CUDA_MEMORY_CACHING"
    )]
    ProbeUnseen(Device),
}

/// Shows a device's tensors to guards for as long as it lives. It stays on the thread that made it.
#[must_use = "the device is watched only until this is dropped"]
pub struct Watch {
    _parts: Option<(Arc<WatchedDevice>, Option<BackwardHere>)>,
}

/// Starts to watch the tensors that any thread makes on a device. Call it before other threads use
/// libtorch. With the guard off it does nothing.
///
/// # Panics
///
/// If [`try_watch`] would fail.
#[track_caller]
pub fn watch(device: Device) -> Watch {
    match try_watch(device) {
        Ok(watch) => watch,
        Err(error) => panic!("gpu-guard: {error}"),
    }
}

/// Like [`watch`], but returns an error if the guard would be blind.
pub fn try_watch(device: Device) -> Result<Watch, Error> {
    if !Tracker::is_active() {
        return Ok(Watch { _parts: None });
    }
    hooks::install(device)?;
    let backward = device.is_cuda().then(BackwardHere::new);
    let _parts = Some((devices::start(device), backward));
    Ok(Watch { _parts })
}
