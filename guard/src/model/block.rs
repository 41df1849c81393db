//! The things that events are about.

use std::fmt;
use std::sync::Arc;

use super::{Place, Size};

/// Declares a number that names something, and that a trace stores as it is.
macro_rules! id {
    ($(#[$doc:meta])* struct $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
        pub(crate) struct $name(pub $number);
    };
}

id! {
    /// Guards are numbered from 1 in the order in which they start.
    struct GuardId(u64)
}
id! {
    /// A guard's steps are numbered from 1 in the order in which they begin, the warm-up included.
    struct StepId(u64)
}
id! {
    /// A time, as the number of guards that have taken their first step. A block is from before the
    /// guards whose first step began a later epoch.
    struct Epoch(u64)
}
id! {
    /// An interned call stack.
    struct StackId(u32)
}

impl StepId {
    /// Stands for the time between two steps, which `no_leak` judges too.
    pub const BETWEEN: Self = Self(0);
}

impl StackId {
    /// The stack of a block that no step was open for.
    pub const NONE: Self = Self(0);
}

/// `Heap` passes smaller blocks untracked, unless keepers are asked for: they are most of the calls
/// and few of the bytes.
pub(crate) const SMALL_HEAP_BLOCK: usize = 4096;

/// A difference in bytes. It is wide enough that no sum of sizes overflows it.
pub(crate) type SignedBytes = i128;

pub(crate) fn signed(size: Size) -> SignedBytes {
    size.get().into()
}

/// A difference as a size, which is zero if the difference is negative.
pub(crate) fn size(bytes: SignedBytes) -> Size {
    Size::bytes(bytes.max(0).try_into().unwrap_or(u64::MAX))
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
    /// No guard judges it, and it counts towards a warning about its thread.
    pub stray: bool,
    /// It takes device memory outside the driver's pool, and the remainder is to leave it out.
    pub unpooled: bool,
    /// It may hold pointers, and is scanned for them when keepers are looked for.
    pub may_point: bool,
}

/// One piece of memory, from its allocation to its free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub place: Place,
    pub size: Size,
    pub stack: StackId,
    pub marks: Marks,
}

impl Block {
    /// A block with no marks.
    #[inline]
    pub fn new(place: Place, size: Size, stack: StackId) -> Self {
        Self {
            place,
            size,
            stack,
            marks: Marks::default(),
        }
    }
}

/// What a counter or a gauge said at the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub place: Place,
    pub used: Size,
    /// How far the step's peak was above both its start and its end, where that is known.
    pub transient: Option<Size>,
    /// The most that it can have been, where only that is known.
    pub most_transient: Option<Size>,
    /// What `allow` scopes have added since the last reading.
    pub allowed: Size,
}

impl Reading {
    pub fn new(place: Place, used: Size) -> Self {
        let (transient, most_transient, allowed) = Default::default();
        Self {
            place,
            used,
            transient,
            most_transient,
            allowed,
        }
    }
}

/// What is known of a new block that only explains it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance<'a> {
    /// The allocating thread, if it is not the step's own.
    pub worker: Option<&'a Worker>,
    /// What its framework calls it.
    pub label: Option<&'a str>,
}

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
