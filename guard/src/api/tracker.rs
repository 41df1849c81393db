//! Lets another crate tell the guard of its blocks.

use std::fmt;

use crate::model::{Layer, Memory, Place, Size, TrackerName};
use crate::sources::trackers::TrackedBlocks;

/// Tells guards of the blocks that a pool or a framework hands out, which the driver cannot see.
///
/// Each block gets the stack of the call that reports it, and is judged apart from the pages that hold
/// it. The methods work from any thread, never unwind, and do nothing with the guard off.
///
/// ```
/// use gpu_guard::{Place, Tracker};
///
/// struct Arena {
///     tracker: Tracker,
///     place: Place,
///     top: u64,
/// }
///
/// impl Arena {
///     fn take(&mut self, bytes: u64) -> u64 {
///         self.top += bytes;
///         self.tracker.allocated(self.top, bytes, self.place);
///         self.top
///     }
///
///     fn give_back(&mut self, block: u64) {
///         self.tracker.freed(block);
///     }
/// }
///
/// let tracker = Tracker::new("arena");
/// let mut arena = Arena { place: tracker.device(0), tracker, top: 0 };
/// let guard = gpu_guard::Guard::builder().on_violation(gpu_guard::OnViolation::Collect).build();
/// for _ in 0..2 {
///     let block = guard.step(|| arena.take(4 << 20));
///     arena.give_back(block);
/// }
/// let report = guard.finish().to_string();
/// assert_eq!(report.contains("4.00 MiB allocated on arena:0"), Tracker::is_active());
/// ```
///
/// Dropping a tracker ends the blocks that it has reported, since their frees would go unseen.
pub struct Tracker {
    name: TrackerName,
    blocks: TrackedBlocks,
}

impl Tracker {
    /// A tracker whose devices print as `name:0`. The name is cut to 15 characters, and any but ASCII
    /// letters, digits, `-` and `.` become `_`.
    pub fn new(name: &str) -> Self {
        Self {
            name: TrackerName::new(name),
            blocks: TrackedBlocks::new(),
        }
    }

    /// Whether anything listens. It is false with the guard off and under `GPU_GUARD=off`, where an
    /// adapter need not install its hooks.
    #[inline]
    pub fn is_active() -> bool {
        TrackedBlocks::is_active()
    }

    /// One of its devices. From this call on, guards count the tracker as watching device memory.
    pub fn device(&self, ordinal: u16) -> Place {
        self.place(Place::device(ordinal))
    }

    /// Its host memory, which prints as `name:cpu` and is of the kind [`Memory::Heap`].
    pub fn host(&self) -> Place {
        self.place(Place::host(Memory::Heap))
    }

    fn place(&self, base: Place) -> Place {
        self.blocks.announce(self.name, base.memory);
        base.at(Layer::Tracker(self.name))
    }

    /// Reports a block in a place from [`Self::device`] or [`Self::host`]. `id` is any number that none
    /// of this tracker's live blocks has, such as its address; if one has, that block is taken to be freed.
    #[inline]
    pub fn allocated(&self, id: u64, bytes: impl Into<Size>, place: Place) {
        self.allocated_with_label(id, bytes, place, "");
    }

    /// The same, with a name for the block that reports show.
    #[inline]
    pub fn allocated_with_label(&self, id: u64, bytes: impl Into<Size>, place: Place, label: &str) {
        let label = Some(label).filter(|label| !label.is_empty());
        self.blocks
            .allocated(id, bytes.into(), place.at(Layer::Tracker(self.name)), label);
    }

    /// Reports a block's end, before its id can be used again. An id that is not live is ignored.
    #[inline]
    pub fn freed(&self, id: u64) {
        self.blocks.freed(id);
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracker").field(&self.name).finish()
    }
}
