//! The options that bear on a verdict.

use crate::model::{Check, Layer, Memory, Place, Rule, Size, Spike};

/// The driver's objects have no known size, so their growth is judged by their number. One or two more can
/// be a second shape; this many is a pile.
const PILE_OF_OBJECTS: Size = Size::bytes(3);

/// Earlier warnings would mistake many a filling cache for a leak.
const DEFAULT_PATIENCE: u64 = 1024;

/// A pass of a model's loop may be this many of the steps that a guard finds itself.
const FOUND_STEPS_IN_A_PASS: u64 = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rules {
    pub rule: Rule,
    /// `None` is one step, or none after a `#[warm_up]`.
    pub warmup: Option<u64>,
    /// `None` is the rule's default.
    pub threshold: Option<Size>,
    pub spike: Spike,
    /// `None` fails only at the run's end, and warns from the default step on.
    pub patience: Option<u64>,
    /// Whether the driver's blocks are seen only while its totals are under suspicion.
    pub is_adaptive: bool,
    /// Whether no loop is marked, so that the guard divides the run into steps itself.
    pub finds_steps: bool,
    /// Whether the program was built without the guard, so that no advice may ask for its functions.
    pub is_injected: bool,
    /// `None` is no limit.
    pub peak: Option<Size>,
    /// `None` is every kind.
    pub memory: Option<Vec<Memory>>,
}

impl Rules {
    /// Whether a check is part of the rule, or asked for beside it.
    #[inline]
    pub fn applies(&self, check: Check) -> bool {
        match self.rule {
            _ if check == Check::Peak => self.peak.is_some(),
            Rule::NoGrowth => matches!(check, Check::Growth | Check::Spike),
            Rule::NoLeak => check == Check::Leak,
            _ => matches!(check, Check::Allocation | Check::Growth),
        }
    }

    pub fn threshold(&self) -> Size {
        self.threshold.unwrap_or(Self::default_threshold(self.rule))
    }

    pub fn default_threshold(rule: Rule) -> Size {
        match rule {
            Rule::NoLeak => Size::kib(64),
            _ => Size::mib(1),
        }
    }

    /// The step of the leak check's first look.
    pub fn patience(&self) -> u64 {
        self.patience.unwrap_or(match self.finds_steps {
            true => DEFAULT_PATIENCE * FOUND_STEPS_IN_A_PASS,
            false => DEFAULT_PATIENCE,
        })
    }

    pub fn judges(&self, memory: Memory) -> bool {
        self.memory
            .as_ref()
            .is_none_or(|kinds| kinds.contains(&memory))
    }

    /// The least size or growth that is large in `place`.
    pub fn large(&self, place: Place) -> Size {
        match (place.layer, self.threshold) {
            _ if place.counts_objects() => PILE_OF_OBJECTS,
            // glibc's cache on each thread holds nearly this much.
            (Layer::Malloc, None) => Size::kib(256),
            // The driver takes memory for kernels in pages of 2 MiB, and for its pool in ones of 32 MiB.
            (Layer::Remainder, None) => Size::mib(16),
            (Layer::PoolReserve, None) => Size::mib(128),
            _ => self.threshold().max(Size::bytes(1)),
        }
    }

    /// Whether such an allocation fails the allocation check after the warm-up.
    pub fn forbids(&self, place: Place, size: Size) -> bool {
        self.applies(Check::Allocation)
            && matches!(place.layer, Layer::Held | Layer::Tracker(_))
            && size >= self.large(place)
            && self.judges(place.memory)
    }

    /// The headroom for spikes in `place`, if they are judged.
    pub fn headroom(&self, place: Place) -> Option<Size> {
        if !self.applies(Check::Spike) || place.counts_objects() {
            return None;
        }
        match self.spike {
            Spike::Off => None,
            Spike::Headroom(headroom) => Some(headroom.max(Size::bytes(1))),
            _ => Some(self.large(place)),
        }
    }
}
