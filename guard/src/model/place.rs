//! Where memory lives. A guard keeps separate statistics for each place.

use std::fmt;

use super::{Memory, Size, TrackerName};

/// A device's ordinal, as CUDA numbers it in this process.
pub(crate) type Ordinal = u16;

/// One kind of memory on one device, as one layer accounts for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Place {
    /// The kind of memory.
    pub memory: Memory,
    /// The CUDA ordinal, or a tracker's own, for memory that belongs to one device.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub device: Option<u16>,
    /// Who accounts for it.
    pub layer: Layer,
}

/// Who accounts for a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Layer {
    /// Blocks from the driver or the heap, the regions of a pool among them.
    Held,
    /// Blocks that a gpu-guard pool has lent.
    Lent,
    /// The counters of the driver's own pool.
    Counters,
    /// A gauge, numbered in the order in which the guard's gauges were made.
    Gauge(u16),
    /// CUDA contexts. The size of such an object is unknown, so each counts as one byte.
    Contexts,
    /// CUDA graphs, counted in the same way.
    Graphs,
    /// Instantiated CUDA graphs, counted in the same way.
    ExecutableGraphs,
    /// CUDA modules and libraries, counted in the same way.
    Modules,
    /// CUDA streams, counted in the same way.
    Streams,
    /// CUDA texture and surface objects, counted in the same way.
    Textures,
    /// CUDA events, counted in the same way.
    Events,
    /// Blocks that a [`Tracker`](crate::Tracker) has reported.
    Tracker(TrackerName),
    /// The sum of the heap's blocks of under 4 KiB.
    SmallBlocks,
    /// What C libraries hold of `malloc`.
    Malloc,
    /// What the driver's pool has reserved beyond the most that was in use.
    PoolReserve,
    /// The process's device memory, less the driver's pool and all blocks that are followed.
    Remainder,
}

impl Layer {
    /// What it counts, if that is not bytes.
    pub(crate) const fn object(self) -> Option<&'static str> {
        Some(match self {
            Self::Contexts => "context",
            Self::Graphs | Self::ExecutableGraphs => "graph",
            Self::Modules => "module",
            Self::Streams => "stream",
            Self::Textures => "texture object",
            Self::Events => "event",
            _ => return None,
        })
    }

    /// The kind of memory that a remainder is of.
    pub(crate) const fn remainder_of(self) -> Memory {
        match self {
            Self::SmallBlocks | Self::Malloc => Memory::Heap,
            _ => Memory::Device,
        }
    }
}

impl Place {
    /// Ordinary host memory.
    pub(crate) const HEAP: Self = Self::host(Memory::Heap);

    pub(crate) const fn host(memory: Memory) -> Self {
        Self {
            memory,
            device: None,
            layer: Layer::Held,
        }
    }

    pub(crate) const fn device(ordinal: Ordinal) -> Self {
        Self {
            memory: Memory::Device,
            device: Some(ordinal),
            layer: Layer::Held,
        }
    }

    /// The same memory, as another layer accounts for it.
    pub(crate) const fn at(self, layer: Layer) -> Self {
        Self { layer, ..self }
    }

    /// Whether its blocks are those of the CUDA driver's calls.
    pub(crate) fn is_from_driver(self) -> bool {
        self.counts_objects() || (self.layer == Layer::Held && self.memory != Memory::Heap)
    }

    /// Whether it is one of the totals that hold the driver's blocks.
    pub(crate) const fn is_total_of_driver(self) -> bool {
        matches!(self.layer, Layer::Counters | Layer::Remainder) && self.device.is_some()
    }

    /// Whether it counts objects of the driver rather than bytes.
    pub(crate) const fn counts_objects(self) -> bool {
        self.layer.object().is_some()
    }

    pub(crate) const fn counts_graphs(self) -> bool {
        matches!(self.layer, Layer::Graphs | Layer::ExecutableGraphs)
    }

    /// Whether it is a total of the whole process's memory that no block shows.
    pub(crate) const fn is_remainder(self) -> bool {
        use Layer::*;
        matches!(self.layer, SmallBlocks | Malloc | PoolReserve | Remainder)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = match (self.memory, self.device) {
            (Memory::Device, Some(ordinal)) => format!("cuda:{ordinal}"),
            (Memory::Heap, _) => "the heap".to_owned(),
            (memory, _) => format!("{memory} memory"),
        };
        f.pad(&match self.layer {
            Layer::Held => base,
            Layer::Lent => format!("a pool on {base}"),
            Layer::Counters => format!("the driver's pool on {base}"),
            Layer::Tracker(name) => match self.device {
                Some(ordinal) => format!("{name}:{ordinal}"),
                None => format!("{name}:cpu"),
            },
            Layer::Gauge(_) => "a gauge".to_owned(),
            Layer::SmallBlocks => "the heap's blocks of under 4 KiB".to_owned(),
            Layer::Malloc => "C libraries' `malloc`".to_owned(),
            Layer::PoolReserve => format!("the reserve of the driver's pool on {base}"),
            Layer::Remainder => format!("the remainder of {base}"),
            objects => format!("the {}s of {base}", objects.object().unwrap_or_default()),
        })
    }
}

/// How full a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct DeviceMemory {
    /// What can still be allocated.
    pub free: Size,
    /// The size of the device.
    pub total: Size,
}

/// Why a pool or a budget refused a request that the device might have met.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    Cap { in_use: Size, cap: Size },
    Fragmented { free: Size, largest: Size },
}
