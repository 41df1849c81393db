#![doc = include_str!("../README.md")]

#[cfg_attr(feature = "_measured", path = "measured/mod.rs")]
#[cfg_attr(not(feature = "_measured"), path = "described.rs")]
mod blocks;
mod device;
mod logger;
mod probe;
mod records;
mod staging;

use std::sync::Arc;

use gpu_guard::{Hook, Tracker};

use device::WatchedDevice;
pub use logger::{log_to_tracing, set_logger};

cfg_select! {
    feature = "wgpu-27" => { pub use wgpu27 as wgpu; }
    feature = "wgpu-29" => { pub use wgpu29 as wgpu; }
    feature = "wgpu-30" => { pub use wgpu30 as wgpu; }
    feature = "wgpu-31" => { pub use wgpu31 as wgpu; }
    _ => { compile_error!("turn on the feature for your version of wgpu, such as `wgpu-30`"); }
}

/// Why a device cannot be watched. Each message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program has installed a logger without [`set_logger`].
    #[error(
        "another logger is installed, so wgpu's log records cannot be read; install yours with \
         `gpu_guard_wgpu::set_logger(logger, level)` instead of `env_logger::init()` or its like. With \
         tracing or bevy, call `gpu_guard_wgpu::log_to_tracing()` before they start"
    )]
    OtherLogger,
    /// A feature of the `log` crate has removed wgpu's records from the program.
    #[error(
        "wgpu's log records are compiled out; remove the `max_level_*` or `release_max_level_*` \
         feature of `log`, which `cargo tree -e features -i log` finds"
    )]
    LogsCompiledOut,
    /// The probe's buffer and texture were not logged as this crate expects.
    #[error(
        "wgpu did not log a probe buffer and texture; use a working device of a native back end, and \
         the version of wgpu that this adapter names"
    )]
    ProbeUnseen,
    /// wgpu's counters are compiled out, or the back end does not keep them.
    #[error(
        "wgpu does not count this device's memory; add `gpu-guard-wgpu/enabled` to the feature that turns \
         your guard on, and run on Vulkan or DX12"
    )]
    NoCounters,
}

/// Shows a device's buffers and textures to guards for as long as it lives.
#[must_use = "the device is watched only until this is dropped"]
pub struct Watch(Option<(Arc<WatchedDevice>, Hook)>);

/// Starts to watch a device. Call it before the loop, on the loop's thread. With the guard off it does
/// nothing.
///
/// # Panics
///
/// If [`try_watch`] would fail.
#[track_caller]
pub fn watch(device: &wgpu::Device) -> Watch {
    match try_watch(device) {
        Ok(watch) => watch,
        Err(error) => panic!("gpu-guard: {error}"),
    }
}

/// Like [`watch`], but returns an error if the guard would be blind.
pub fn try_watch(device: &wgpu::Device) -> Result<Watch, Error> {
    if !Tracker::is_active() {
        return Ok(Watch(None));
    }
    logger::install()?;
    let started = WatchedDevice::start(device);
    logger::update_level();
    let watched = started?;
    let shared = watched.clone();
    let hook = gpu_guard::flush(move || {
        logger::keep_level();
        shared.pass_boundary();
    });
    Ok(Watch(Some((watched, hook))))
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((watched, _)) = &self.0 {
            // With no marked loop, nothing has called the flush.
            logger::keep_level();
            watched.stop();
            logger::update_level();
        }
    }
}
