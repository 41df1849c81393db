//! Why an allocator refused.

use std::fmt::Display;

use crate::model::{DeviceMemory, Place, Size};

/// Why an allocator refused. The allocator stays usable after each of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request and what is in use are together above the cap, or above the size of a pool that
    /// may not grow.
    #[error(
        "cap reached on {place}: {requested} requested with {in_use} in use, and the limit is \
         {cap}; free some buffers or raise the limit"
    )]
    #[non_exhaustive]
    CapReached {
        /// The device.
        place: Place,
        /// The size of the request.
        requested: Size,
        /// What is lent already.
        in_use: Size,
        /// The limit.
        cap: Size,
    },

    /// Enough bytes are free, but not in one piece, and the pool cannot grow.
    #[error(
        "pool fragmented on {place}: {requested} requested and {free} free, but the largest free \
         block is {largest}; allocate long-lived buffers first, or preallocate one region"
    )]
    #[non_exhaustive]
    Fragmented {
        /// The device.
        place: Place,
        /// The size of the request.
        requested: Size,
        /// The free bytes together.
        free: Size,
        /// The largest request that would succeed.
        largest: Size,
    },

    /// The driver or the heap refused.
    #[error("device full: {requested} requested on {place}{}", fullness(.memory))]
    #[non_exhaustive]
    DeviceFull {
        /// The device.
        place: Place,
        /// The size of the request.
        requested: Size,
        /// The device's own statistics, where it gives them.
        memory: Option<DeviceMemory>,
    },

    /// A setting or a length has a value that cannot be used.
    #[error("invalid {setting} `{given}`: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// What was being set.
        setting: &'static str,
        /// The value.
        given: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A copy between a buffer and a slice of another length.
    #[error("cannot copy between a buffer of {buffer} elements and a slice of {slice}")]
    #[non_exhaustive]
    LengthMismatch {
        /// The length of the buffer.
        buffer: usize,
        /// The length of the slice.
        slice: usize,
    },

    /// The call needs the driver while the stream is being captured into a graph.
    #[error("cannot {action} while the stream is being captured; do it before the capture begins")]
    #[non_exhaustive]
    Capturing {
        /// What was refused.
        action: &'static str,
    },

    /// This system cannot do what was asked.
    #[error("{reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What is missing, and what to do instead.
        reason: &'static str,
    },

    /// The CUDA driver failed for another reason than a lack of memory.
    #[cfg(feature = "cuda")]
    #[error(transparent)]
    Driver(#[from] cudarc::driver::DriverError),
}

fn fullness(memory: &Option<DeviceMemory>) -> String {
    memory.map_or_else(String::new, |DeviceMemory { free, total }| {
        format!(", which has {free} of {total} free, counting every process")
    })
}

impl Error {
    /// Whether a smaller request, or the same one after a free, might succeed.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(
            self,
            Self::CapReached { .. } | Self::Fragmented { .. } | Self::DeviceFull { .. }
        )
    }

    #[cold]
    pub(super) fn invalid(
        setting: &'static str,
        given: impl Display,
        reason: impl Display,
    ) -> Self {
        Self::Invalid {
            setting,
            given: given.to_string(),
            reason: reason.to_string(),
        }
    }

    #[cold]
    pub(super) fn overflow(len: impl Display, element: &str) -> Self {
        let reason = format!("that many elements of `{element}` overflow the address space");
        Self::invalid("length", len, reason)
    }
}
