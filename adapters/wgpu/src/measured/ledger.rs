//! The live buffers and textures, and which of them a free is likeliest to mean.
//!
//! The record of a free has only a label. Each such record frees one block of that label, so a healthy
//! program never seems to gain any. Ids and sizes only choose the block, and with it the line.

use std::collections::{BTreeMap, HashMap};

use gpu_guard::{Place, Size, Tracker};

use crate::records::{Handle, Kind, Label, New};

/// How many of a label's newest blocks are searched for one of the size that was freed.
const MOST_SEARCHED: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub kind: Kind,
    pub label: Label,
}

impl Name {
    pub fn new(kind: Kind, label: &Label) -> Self {
        let label = label.clone();
        Self { kind, label }
    }
}

/// The list of blocks counts the gap before each, and the counters do not. That may be this much, and an eighth of the block.
pub(super) const PADDING: u64 = 256;

pub(super) fn is_about(one: Size, other: Size) -> bool {
    let most = PADDING + one.min(other).get() / 8;
    one.get().abs_diff(other.get()) <= most && (one == Size::ZERO) == (other == Size::ZERO)
}

/// A block's id with the tracker. A newer block has a higher one.
type Serial = u64;

/// The blocks of one name, by what is known of the program's handles to them.
#[derive(Default)]
struct Namesakes {
    let_go: BTreeMap<Serial, Size>,
    unknown: BTreeMap<Serial, Size>,
    held: BTreeMap<Serial, Size>,
}

pub(super) struct Ledger {
    tracker: Tracker,
    place: Place,
    newest: Serial,
    /// Those of other devices are here too, with no size, since their frees look the same.
    blocks: HashMap<Name, Namesakes>,
    handles: HashMap<(Kind, Handle), (Name, Serial)>,
    /// wgpu 30 does not log the id of a new texture, but it takes the one that was last dropped.
    spare_textures: Vec<Handle>,
}

impl Ledger {
    pub fn new(tracker: Tracker, place: Place) -> Self {
        Self {
            tracker,
            place,
            newest: 0,
            blocks: HashMap::new(),
            handles: HashMap::new(),
            spare_textures: Vec::new(),
        }
    }

    /// Adds a block from before the watch, of which guards are not told.
    pub fn add_older(&mut self, name: Name, size: Size) {
        self.newest += 1;
        self.blocks
            .entry(name)
            .or_default()
            .unknown
            .insert(self.newest, size);
    }

    pub fn add(&mut self, new: &New, size: Size) {
        let name = Name::new(new.kind, &new.label);
        let spare = (new.kind == Kind::Texture)
            .then(|| self.spare_textures.pop())
            .flatten();
        let handle = match new.handle {
            Handle::Index(_) => Some(new.handle),
            Handle::Address(_) => spare,
        };
        self.newest += 1;
        let namesakes = self.blocks.entry(name.clone()).or_default();
        match handle {
            Some(_) => namesakes.held.insert(self.newest, size),
            None => namesakes.unknown.insert(self.newest, size),
        };
        self.handles
            .extend(handle.map(|it| ((new.kind, it), (name, self.newest))));
        if size > Size::ZERO {
            self.tracker
                .allocated_with_label(self.newest, size, self.place, &new.label.0);
        }
    }

    pub fn drop_handle(&mut self, kind: Kind, handle: Handle) {
        self.let_go(kind, handle);
        if kind == Kind::Texture {
            // A surface takes an id for each frame, with no record.
            if self.spare_textures.last() != Some(&handle) {
                self.spare_textures.push(handle);
            }
        }
    }

    /// Notes that the program has dropped or destroyed a block.
    pub fn let_go(&mut self, kind: Kind, handle: Handle) {
        if let Some((name, serial)) = self.handles.remove(&(kind, handle))
            && let Some(namesakes) = self.blocks.get_mut(&name)
        {
            namesakes
                .let_go
                .extend(namesakes.held.remove_entry(&serial));
        }
    }

    /// Frees the likeliest block of a name, and returns its size.
    pub fn free(&mut self, name: &Name, size: Option<Size>) -> Size {
        let Some(Namesakes {
            let_go,
            unknown,
            held,
        }) = self.blocks.get_mut(name)
        else {
            return Size::ZERO;
        };
        let newest = |(blocks, size): (&BTreeMap<Serial, Size>, Option<Size>)| {
            let mut blocks = blocks.iter().rev().take(MOST_SEARCHED);
            blocks
                .find(|it| size.is_none_or(|size| is_about(*it.1, size)))
                .map(|it| *it.0)
        };
        // Threads can confuse sizes, but a buffer that is held is never freed. A texture's handle is only a guess.
        let none = BTreeMap::new();
        let may_be_freed = match name.kind {
            Kind::Buffer => &none,
            Kind::Texture => &*held,
        };
        let likeliest =
            [size, None].map(|size| [&*let_go, unknown, may_be_freed].map(|blocks| (blocks, size)));
        let last_resort = [(&*held, size), (held, None)];
        let serial = (likeliest.into_iter().flatten().chain(last_resort))
            .find_map(newest)
            .unwrap_or_default();
        let freed = let_go
            .remove(&serial)
            .or(unknown.remove(&serial))
            .or(held.remove(&serial));
        if let_go.is_empty() && unknown.is_empty() && held.is_empty() {
            self.blocks.remove(name);
        }
        self.tracker.freed(serial);
        freed.unwrap_or_default()
    }

    /// The sizes of this device's blocks of a name.
    pub fn sizes(&self, name: &Name) -> impl Iterator<Item = Size> {
        let maps = self
            .blocks
            .get(name)
            .into_iter()
            .flat_map(|it| [&it.let_go, &it.unknown, &it.held]);
        maps.flat_map(BTreeMap::values)
            .copied()
            .filter(|&it| it > Size::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_of_a_confused_size_takes_the_dropped_buffer_and_not_the_held_one() {
        let tracker = Tracker::new("test");
        let place = tracker.device(0);
        let mut ledger = Ledger::new(tracker, place);
        let name = Name::new(Kind::Buffer, &Label::default());
        let blocks = ledger.blocks.entry(name.clone()).or_default();
        blocks.held.insert(1, Size::kib(32));
        blocks.let_go.insert(2, Size::kib(8));
        assert_eq!(ledger.free(&name, Some(Size::kib(32))), Size::kib(8));
    }

    #[test]
    fn a_free_finds_its_block_although_the_list_gave_it_padding() {
        let tracker = Tracker::new("test");
        let place = tracker.device(0);
        let (mut ledger, name) = (
            Ledger::new(tracker, place),
            Name::new(Kind::Texture, &Label::default()),
        );
        for kib in [64, 1088, 4096] {
            ledger.add_older(name.clone(), Size::kib(kib));
        }
        assert_eq!(ledger.free(&name, Some(Size::kib(1024))), Size::kib(1088));
    }
}
