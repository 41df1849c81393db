//! Which of a step's kept blocks take the place of old ones, as when a full buffer is overwritten.

use rustc_hash::FxHashMap;

use crate::engine::criterion::Kept;
use crate::model::Size;

/// Two amounts are about as much as one another if they differ by no more than this factor.
const AS_MUCH: u64 = 2;

/// The blocks from the set-up, or from before it, that a step has freed.
#[derive(Clone, Debug, Default)]
pub(super) struct OldFrees {
    /// The bytes freed, and those that stacks have gained in their place.
    pools: FxHashMap<Likeness, (Size, Size)>,
}

/// Why what a stack kept looks like their replacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Likeness {
    SameSize(Size),
    AboutAsMuch,
}

impl OldFrees {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub fn add(&mut self, size: Size) {
        for likeness in [Likeness::SameSize(size), Likeness::AboutAsMuch] {
            self.pools.entry(likeness).or_default().0 += size;
        }
    }

    /// Notes that a stack has `kept` some blocks, and has freed `own` bytes of those that it kept before.
    pub fn claim(&mut self, kept: Kept, own: Size) {
        if let Some(likeness) = self.likeness(kept) {
            self.pools.entry(likeness).or_default().1 += kept.bytes - own;
        }
    }

    /// The old bytes that fall to what a stack kept, once all have claimed theirs, if it looks like their
    /// replacement. So one old block excuses one new one, however many stacks keep blocks of its size.
    pub fn share_of(&self, kept: Kept) -> Option<Size> {
        let (freed, claimed) = self.pools[&self.likeness(kept)?];
        let share = (freed.get() as f64 / claimed.get().max(1) as f64).min(AS_MUCH as f64);
        Some(Size::bytes((share * kept.bytes.get() as f64) as u64))
    }

    fn likeness(&self, Kept { bytes, blocks }: Kept) -> Option<Likeness> {
        let (freed, kept) = (self.pools.get(&Likeness::AboutAsMuch)?.0.get(), bytes.get());
        let same_size = Likeness::SameSize(Size::bytes(kept / blocks));
        if self.pools.contains_key(&same_size) {
            return Some(same_size);
        }
        let is_about_as_much = kept.max(freed) <= kept.min(freed).saturating_mul(AS_MUCH);
        is_about_as_much.then_some(Likeness::AboutAsMuch)
    }
}
