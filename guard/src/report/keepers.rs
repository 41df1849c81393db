//! Puts a leak to the search for keepers, and names the lines of what that finds.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::carrier;
use crate::engine::keepers::{self, Classifier, Graph, LineId, Node, NodeId, Ranked};
use crate::model::frameworks::{Fact, is_copy};
use crate::model::{
    Frame, Frames, Held, Keeper, KeeperKind, Layer, Place, SMALL_HEAP_BLOCK, SiteKey, Size,
    StackId, StepId, Symbols, allocating_frame, framework_facts,
};

/// A leak, or growth, whose keepers are wanted.
pub(crate) struct Inquiry<'a> {
    pub place: Place,
    pub step: StepId,
    /// The stacks of its sites, the fastest first.
    pub sites: Vec<&'a Frames>,
    /// Whether blocks may be held by gpu-guard's own cache or pool, whose tables no scan sees.
    pub has_allocators: bool,
}

impl Inquiry<'_> {
    /// Whether no scan can find the leaked blocks, so that the heap has to stand in for them: they
    /// are known by a total or by numbers, or are the pages of a framework's pool.
    fn is_indirect(&self) -> bool {
        let is_page = |&frames: &&Frames| Frame::to_blame(frames).is_none();
        matches!(self.place.layer, Layer::Tracker(_))
            || (self.place != Place::HEAP
                && !self.is_of_small_blocks()
                && self.sites.first().is_none_or(is_page))
    }

    /// Whether it is about the sum of the small blocks, any of which may be part of the leak.
    fn is_of_small_blocks(&self) -> bool {
        self.place.layer == Layer::SmallBlocks
    }
}

/// What the search needs to know of a stack.
#[derive(Clone, Copy)]
struct Origin {
    line: LineId,
    /// Its position among the inquiry's sites.
    site: Option<usize>,
    may_be_handle: bool,
}

/// The code that asked for a block, and the line of the user's that led there.
type Line = (Option<Frame>, Option<Frame>);

/// The lines that may keep one leak.
pub(crate) struct Suspects<'a> {
    inquiry: &'a Inquiry<'a>,
    is_indirect: bool,
    symbols: &'a dyn Symbols,
    sites: FxHashMap<SiteKey, usize>,
    origins: FxHashMap<StackId, Origin>,
    lines: FxHashMap<Line, LineId>,
    /// The lines at which the user's own code asks for blocks, not a library on its behalf.
    own_lines: FxHashSet<LineId>,
    /// Those at which a library puts one value on the heap, as it does a tensor's handle.
    value_lines: FxHashSet<LineId>,
    wants_own_collection: bool,
}

impl<'a> Suspects<'a> {
    pub fn new(inquiry: &'a Inquiry, symbols: &'a dyn Symbols) -> Self {
        let sites = inquiry.sites.iter().enumerate().rev();
        Self {
            inquiry,
            is_indirect: inquiry.is_indirect(),
            symbols,
            sites: sites.map(|(at, &it)| (SiteKey::of(it), at)).collect(),
            origins: Default::default(),
            lines: Default::default(),
            own_lines: Default::default(),
            value_lines: Default::default(),
            wants_own_collection: false,
        }
    }

    /// How much of the leak is in a graph.
    pub fn weigh(&mut self, graph: &Graph) -> u64 {
        graph.nodes.iter().map(|node| self.weight(node)).sum()
    }

    /// The keepers, the likeliest first.
    pub fn keepers(mut self, now: &Graph, earlier: &Graph) -> Vec<Keeper> {
        // A framework has tables of the tensors that are alive, and they grow with the user's own.
        self.wants_own_collection = self.is_indirect;
        let mut ranked = keepers::rank(now, earlier, &mut self);
        if std::mem::take(&mut self.wants_own_collection) && ranked.is_empty() {
            ranked = keepers::rank(now, earlier, &mut self);
        }
        if self.is_indirect {
            ranked.truncate(1);
        } else if let Some(first) = ranked.iter().position(|it| self.holds_fastest(now, it)) {
            ranked[..=first].rotate_right(1);
        } else {
            ranked.clear();
        }
        ranked.iter().map(|it| self.describe(now, it)).collect()
    }

    fn holds_fastest(&mut self, graph: &Graph, keeper: &Ranked) -> bool {
        let held = keeper.alone.iter().chain(&keeper.shared);
        held.map(|&id| graph.node(id))
            .any(|node| self.site(node) == Some(0))
    }

    /// The position of a leaked block's site among the inquiry's. A sum counts as one site.
    fn site(&mut self, node: &Node) -> Option<usize> {
        match self.inquiry.is_of_small_blocks() {
            _ if !self.is_leaked(node) => None,
            true => Some(0),
            false => self.origin(node.stack).site,
        }
    }

    fn describe(&mut self, graph: &Graph, keeper: &Ranked) -> Keeper {
        let mut stacks = BTreeMap::<StackId, u64>::new();
        let mut tally = |blocks: &[NodeId]| {
            let mut total = 0;
            for node in blocks.iter().map(|&id| graph.node(id)) {
                let weight = match self.is_indirect {
                    true => self.weight(node),
                    false => u64::from(self.is_leaked(node)) * node.size.get(),
                };
                if weight > 0 {
                    *stacks.entry(node.stack).or_default() += weight;
                    total += weight;
                }
            }
            total
        };
        let (alone, shared) = (tally(&keeper.alone), tally(&keeper.shared));
        let mut lines = BTreeMap::<_, (Frame, u64)>::new();
        for (stack, weight) in stacks {
            if let Some(frame) = Frame::to_blame(&self.symbols.frames(stack)) {
                let line = lines.entry(frame.to_string());
                line.or_insert_with(|| (frame.clone(), 0)).1 += weight;
            }
        }
        let size = |weight| Size::bytes(if self.is_indirect { 0 } else { weight });
        let mut frames = self.symbols.frames(keeper.stack).to_vec();
        if keeper.kind == KeeperKind::Chain {
            let stacks = self.origins.keys().map(|&it| self.symbols.frames(it));
            frames.drain(..carrier::helper_frames(&frames, stacks, self.symbols));
        }
        Keeper {
            kind: keeper.kind,
            steps: keeper.steps,
            bytes: size(alone),
            shared: size(shared),
            lines: lines.len() as u64,
            largest: (lines.into_values().max_by_key(|line| line.1)).map(|(frame, weight)| Held {
                frame,
                bytes: size(weight),
            }),
            source: Frame::to_blame(&frames).and_then(|it| self.symbols.source_line(it)),
            frames,
        }
    }

    /// Whether the guard's steps made a block in the place that leaks.
    fn is_leaked(&self, node: &Node) -> bool {
        let is_in_place = match self.inquiry.is_of_small_blocks() {
            true => node.place == Place::HEAP && node.size.get() < SMALL_HEAP_BLOCK as u64,
            false => node.place == self.inquiry.place,
        };
        node.is_counted() && is_in_place
    }

    fn origin(&mut self, stack: StackId) -> Origin {
        if let Some(&known) = self.origins.get(&stack) {
            return known;
        }
        let frames = self.symbols.frames(stack);
        let (asking, users) = (allocating_frame(&frames), Frame::to_blame(&frames));
        let next = LineId(self.lines.len() as u32);
        let key = (asking.cloned(), users.cloned());
        let line = *self.lines.entry(key).or_insert(next);
        if asking.is_some_and(Frame::is_users) {
            self.own_lines.insert(line);
        } else if asking.is_some_and(|asking| is_one_value(&frames, asking)) {
            self.value_lines.insert(line);
        }
        let origin = Origin {
            line,
            site: self.sites.get(&SiteKey::of(&frames)).copied(),
            may_be_handle: may_be_handle(&frames),
        };
        self.origins.insert(stack, origin);
        origin
    }
}

impl Classifier for Suspects<'_> {
    /// A framework's handle says nothing of the size of what it stands for, so each counts as one.
    fn weight(&mut self, node: &Node) -> u64 {
        if self.is_indirect {
            let is_on_heap = node.is_counted() && node.place == Place::HEAP;
            u64::from(is_on_heap && self.origin(node.stack).may_be_handle)
        } else if self.site(node).is_some() {
            node.size.get()
        } else {
            0
        }
    }

    fn line(&mut self, stack: StackId) -> LineId {
        self.origin(stack).line
    }

    fn suspects(&self, kind: KeeperKind, line: LineId) -> bool {
        match kind {
            KeeperKind::Collection if self.value_lines.contains(&line) => false,
            KeeperKind::Collection => !self.wants_own_collection || self.own_lines.contains(&line),
            KeeperKind::Forgotten if self.inquiry.has_allocators => false,
            _ => !self.wants_own_collection,
        }
    }

    fn is_exact(&self) -> bool {
        !self.wants_own_collection
    }
}

/// Whether a block was made inside a framework, and may be part of a handle on its memory.
fn may_be_handle(frames: &Frames) -> bool {
    let mut inside = frames.iter().take_while(|frame| !frame.is_users());
    framework_facts(inside.clone()).any(|it| it.1 == Fact::HasHandles)
        && !inside.any(|frame| is_copy(frame.bare_name()))
}

/// Whether the frame `asking` called `Arc::new` or its like.
fn is_one_value(frames: &Frames, asking: &Frame) -> bool {
    let called = frames.iter().take_while(|&frame| frame != asking).last();
    let file = called.and_then(|frame| frame.file.as_deref());
    let files = ["alloc/src/sync.rs", "alloc/src/rc.rs", "alloc/src/boxed.rs"];
    file.is_some_and(|file| files.iter().any(|it| file.ends_with(it)))
}
