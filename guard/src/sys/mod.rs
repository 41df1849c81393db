//! Raw calls: NVIDIA's libraries, found and loaded at run time, and the guard's locks.
//!
//! Nothing here goes through cudarc, so the guard works beside any version of it, in any link mode,
//! and on a machine that has no CUDA at all.

#[cfg(feature = "enabled")]
pub(crate) mod clear;
#[cfg(feature = "enabled")]
pub(crate) mod clock;
#[cfg(any(feature = "enabled", feature = "system"))]
pub(crate) mod cuda;
#[cfg(any(feature = "enabled", feature = "system"))]
pub(crate) mod cupti;
#[cfg(feature = "enabled")]
pub(crate) mod heap_sums;
#[cfg(feature = "enabled")]
pub(crate) mod lock;
#[cfg(feature = "enabled")]
pub(crate) mod malloc;
#[cfg(feature = "enabled")]
pub(crate) mod memory;
#[cfg(any(feature = "enabled", feature = "system"))]
pub(crate) mod nvml;
#[cfg(feature = "enabled")]
pub(crate) mod threads;

use crate::model::{DeviceMemory, Size};

/// The host's own memory, where the system says.
pub(crate) fn machine_memory() -> Option<DeviceMemory> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        Some(Size::kib(line.split_whitespace().next()?.parse().ok()?))
    };
    Some(DeviceMemory {
        free: field("MemAvailable:")?,
        total: field("MemTotal:")?,
    })
}
