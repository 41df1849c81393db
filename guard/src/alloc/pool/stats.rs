//! What a pool says of itself.

use std::fmt;
use std::time::Duration;

use crate::alloc::DeviceMemory;
use crate::model::Size;

/// A number of bytes now, and at its highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Level {
    /// The number now.
    pub current: Size,
    /// Its highest value so far.
    pub peak: Size,
}

impl Level {
    #[inline]
    pub(in crate::alloc) fn raise(&mut self, bytes: u64) {
        let current = self.current.get() + bytes;
        self.current = Size::bytes(current);
        self.peak = Size::bytes(self.peak.get().max(current));
    }

    #[inline]
    pub(in crate::alloc) fn lower(&mut self, bytes: u64) {
        self.current = Size::bytes(self.current.get() - bytes);
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (peak {})", self.current, self.peak)
    }
}

/// A pool's statistics. `Display` prints them as a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PoolStats {
    /// The bytes that live buffers asked for.
    pub requested: Level,
    /// The same buffers, each rounded up to 256 bytes, and `captured`.
    pub in_use: Level,
    /// The bytes of the pool's regions, lent or not.
    pub held: Level,
    /// Blocks that were dropped, and are kept because a CUDA graph may use them.
    pub captured: Size,
    /// The largest request that would be a hit.
    pub largest_free: Size,
    /// The number of regions.
    pub regions: usize,
    /// The requests made of the pool.
    pub calls: u64,
    /// Those that no free block could serve.
    pub misses: u64,
    /// The allocations, refused ones included, and the frees that the pool passed down.
    pub driver_calls: u64,
    /// The time that they took.
    pub driver_time: Duration,
    /// The device's own statistics. They count every process, and the driver's rounding to 2 MiB.
    pub device: Option<DeviceMemory>,
}

impl fmt::Display for PoolStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "requested     {}", self.requested)?;
        writeln!(f, "in use        {}", self.in_use)?;
        writeln!(f, "held          {}", self.held)?;
        if self.captured != Size::ZERO {
            writeln!(f, "for graphs    {}", self.captured)?;
        }
        writeln!(f, "largest free  {}", self.largest_free)?;
        writeln!(f, "regions       {}", self.regions)?;
        writeln!(f, "calls         {} ({} missed)", self.calls, self.misses)?;
        let (calls, time) = (self.driver_calls, self.driver_time);
        write!(f, "driver calls  {calls} ({time:.1?})")?;
        if let Some(DeviceMemory { free, total }) = self.device {
            write!(f, "\ndevice        {} of {total} used", total - free)?;
        }
        Ok(())
    }
}
