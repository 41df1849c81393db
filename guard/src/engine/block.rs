//! The things that events are about.

use std::fmt;
use std::sync::Arc;

use crate::{Layer, Memory, Place, Size};

/// Guards are numbered from 1 in the order in which they start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GuardId(pub u64);

/// A guard's steps are numbered from 1 in the order in which they begin, the warm-up included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StepId(pub u64);

/// A time, as the number of guards that have taken their first step. A block is from before the
/// guards whose first step began a later epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub u64);

/// An interned call stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub u32);

impl StackId {
    /// The stack of a block that no step was open for.
    pub const NONE: Self = Self(0);
}

/// A set of addresses in which no two live blocks start at the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Heap,
    /// CUDA's unified addresses, and its handles.
    Driver,
    /// The first block of a region has the region's address, so lent blocks need their own space.
    Lent,
}

/// What names a live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub space: Space,
    pub value: u64,
}

impl Address {
    #[inline]
    pub fn of_driver(value: u64) -> Self {
        Self {
            space: Space::Driver,
            value,
        }
    }

    pub fn of(place: Place, value: u64) -> Self {
        let space = match place {
            Place {
                layer: Layer::Lent, ..
            } => Space::Lent,
            Place {
                memory: Memory::Heap,
                ..
            } => Space::Heap,
            _ => Space::Driver,
        };
        Self { space, value }
    }
}

/// What a source noticed about an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// A stream capture recorded it into a graph.
    pub captured: bool,
    /// The driver's pool had to take memory from the device for it.
    pub refilled: bool,
    /// It is what remains of a larger block, so it asked for nothing new.
    pub shrunk: bool,
    /// It was made inside `allow`.
    pub allowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub place: Place,
    pub size: Size,
    pub stack: StackId,
    pub marks: Marks,
    pub epoch: Epoch,
}

/// A guard's receipt for a block that one of its steps allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub step: StepId,
    pub serial: Serial,
    pub account: AccountIndex,
    pub site: SiteIndex,
}

/// An account's position among its guard's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AccountIndex(pub u32);

/// A site's position in its account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SiteIndex(pub u32);

/// A guard numbers its blocks in the order of their allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub u64);

/// A thread other than the step's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Worker {
    pub number: u64,
    pub name: Option<Arc<str>>,
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "unnamed #{}", self.number),
        }
    }
}
