//! The record of a guard's warm-up.

use super::{Place, Size};

/// The most allocations and frees that the record keeps in order.
const MOST_DEMANDS: usize = 1 << 18;

/// What a guard's warm-up allocated. A pool can size itself from it, unless it was deserialised.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct WarmUp {
    /// The steps that were recorded and not judged.
    pub steps: u64,
    /// The allocations in those steps.
    pub allocations: u64,
    /// Their total size, freed or not.
    pub bytes: Size,
    /// The allocations and frees of the baseline (the warm-up, and at least two steps), in order.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) demands: Vec<Demand>,
    /// Whether `demands` stops short because the baseline was too long to keep.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) truncated: bool,
}

impl WarmUp {
    #[cold]
    pub(crate) fn record(&mut self, demand: Demand) {
        if self.demands.len() < MOST_DEMANDS {
            self.demands.push(demand);
        } else {
            self.truncated = true;
        }
    }
}

/// One allocation or free of the baseline. `block` pairs them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    Take {
        block: u64,
        place: Place,
        size: Size,
    },
    Give {
        block: u64,
    },
}
