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
    /// CUDA graphs. Their size is unknown, so each counts as one byte.
    Graphs,
    /// Instantiated CUDA graphs, counted in the same way.
    ExecutableGraphs,
    /// Blocks that a [`Tracker`](crate::Tracker) has reported.
    Tracker(TrackerName),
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
        self.counts_graphs() || (self.layer == Layer::Held && self.memory != Memory::Heap)
    }

    /// Whether it counts graphs rather than bytes.
    pub(crate) const fn counts_graphs(self) -> bool {
        matches!(self.layer, Layer::Graphs | Layer::ExecutableGraphs)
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
            Layer::Graphs | Layer::ExecutableGraphs => format!("the graphs of {base}"),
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
