//! Makes the graph of the live blocks, by looking in each for words that point into another.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{backlog, blocks, pause, unjudged, young};
use crate::engine::keepers::{Adjacency, Dates, Graph, Node, NodeId};
use crate::model::{Block, GuardId, Layer, Place, Size, StackId, StepId};
use crate::sys::lock::Tracking;
use crate::sys::memory::{self, PAGE};

const WORD: u64 = size_of::<usize>() as u64;

/// One call reads this much. It is also the sample by which a large block is judged to be numbers.
const WINDOW: u64 = 64 << 10;

/// A block that begins with zeros may be a sparse table, and is read on if it is no larger than this.
const LARGEST_SPARSE: u64 = 16 << 20;

/// A larger block is read no further once it has had no pointer for this long. The rest is spare capacity.
const LONGEST_GAP: u64 = 1 << 20;

struct Listed {
    start: u64,
    size: Size,
    stack: StackId,
    place: Place,
    /// Its position before the list was sorted.
    number: NodeId,
    may_point: bool,
}

/// The part of this thread's stack that the caller and its callers use.
#[inline(never)]
pub(crate) fn local_variables() -> Option<Range<u64>> {
    let mark = 0u64;
    let here = std::hint::black_box(&raw const mark).addr() as u64;
    let stack = memory::stack_bounds().filter(|stack| stack.contains(&here))?;
    Some(here..stack.end)
}

/// Scans the process, and dates its blocks by the steps of each of `guards`. Pointers in the `locals`
/// count as those in statics do. Hold no lock.
pub(crate) fn scan(guards: &[GuardId], locals: Vec<Range<u64>>) -> io::Result<(Graph, Vec<Dates>)> {
    let _untracked = Tracking::FreesOnly.limit();
    let mut variables = memory::statics();
    variables.extend(locals);

    let paused = pause::begin();
    backlog::close();
    let (blocks, dates) = list(guards);
    let mut reader = Reader {
        index: Index::new(&blocks),
        window: Vec::new(),
        start: 0,
    };
    let (mut edges, mut found, mut children) = (Adjacency::default(), Vec::new(), Vec::new());
    for (id, block) in blocks.iter().enumerate() {
        if block.may_point {
            reader.block(&blocks[id..], &mut found)?;
            // A block that points into its own middle does not own itself, as an `Arc` can.
            found.retain(|&(to, word)| to as usize != id || word == block.start);
        }
        children.extend(found.drain(..).map(|(to, _)| to));
        edges.push(&mut children);
    }
    for range in variables {
        for part in parts(range.start.next_multiple_of(WORD)..range.end) {
            reader.load(part.clone())?;
            reader.pointers(part, &mut found);
        }
    }
    drop((paused, reader));
    let node = |block: Listed| Node {
        size: block.size,
        stack: block.stack,
        place: block.place,
        born: Node::NO_STEP,
    };
    let graph = Graph {
        nodes: blocks.into_iter().map(node).collect(),
        edges,
        roots: found.into_iter().map(|(to, _)| to).collect(),
    };
    Ok((graph, dates))
}

/// The live blocks that have addresses, in the order of the index, and their dates for each guard.
fn list(guards: &[GuardId]) -> (Vec<Listed>, Vec<Dates>) {
    let positions: FxHashMap<GuardId, usize> = guards.iter().copied().zip(0..).collect();
    let (mut blocks, mut dates) = (Vec::new(), vec![Dates::new(); guards.len()]);
    let mut add = |start, block: &Block, steps: &mut dyn Iterator<Item = (GuardId, StepId)>| {
        let number = blocks.len() as NodeId;
        for (guard, step) in steps {
            (positions.get(&guard)).inspect(|&&at| dates[at].push((number, step)));
        }
        blocks.push(Listed {
            start,
            size: block.size,
            stack: block.stack,
            place: block.place,
            number,
            may_point: block.marks.may_point,
        });
    };
    unjudged::for_each(|address, block, steps| add(address, block, &mut steps.iter().copied()));
    young::for_each(|it| add(it.address.value, &it.block, &mut std::iter::empty()));
    blocks::for_each(|address, entry| {
        let mut steps = entry.counted_by().map(|(guard, key)| (guard.id, key.step));
        add(address, &entry.block, &mut steps);
    });
    let mut sorted = vec![0; blocks.len()];
    blocks.sort_unstable_by_key(Listed::order);
    // A block that was handed over meanwhile has been listed twice.
    for (id, same) in (0..).zip(blocks.chunk_by(|one, other| one.order() == other.order())) {
        same.iter().for_each(|it| sorted[it.number as usize] = id);
    }
    blocks.dedup_by_key(|block| block.order());
    for (block, _) in dates.iter_mut().flatten() {
        *block = sorted[*block as usize];
    }
    (blocks, dates)
}

impl Listed {
    fn order(&self) -> (bool, u64) {
        (self.place.layer == Layer::Lent, self.start)
    }

    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.get())
    }
}

/// Finds the blocks that an address lies in. A pool's lent blocks lie inside its regions, so they
/// come after all others and are searched apart.
struct Index {
    extents: Vec<Range<u64>>,
    first_lent: usize,
    /// From the lowest address to the highest.
    whole: Range<u64>,
}

impl Index {
    fn new(blocks: &[Listed]) -> Self {
        let extents: Vec<_> = blocks.iter().map(|it| it.start..it.end()).collect();
        let join = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        Self {
            whole: extents.iter().cloned().reduce(join).unwrap_or_default(),
            first_lent: blocks.partition_point(|it| !it.order().0),
            extents,
        }
    }

    fn find(&self, among: Range<usize>, address: u64) -> Option<NodeId> {
        let before = self.extents[among.clone()].partition_point(|it| it.start <= address);
        let id = among.start + before.checked_sub(1)?;
        (address < self.extents[id].end).then_some(id as NodeId)
    }
}

/// A block, and the word that points into it.
type Pointer = (NodeId, u64);

struct Reader {
    index: Index,
    /// A copy of the memory from `start` on.
    window: Vec<usize>,
    start: u64,
}

impl Reader {
    /// Finds the pointers in the first of `blocks`.
    fn block(&mut self, blocks: &[Listed], found: &mut Vec<Pointer>) -> io::Result<()> {
        let (block, mut last_find) = (&blocks[0], blocks[0].start);
        for part in parts(block.start..block.end()) {
            let loaded = self.start..self.start + self.window.len() as u64 * WORD;
            if part.start < loaded.start || part.end > loaded.end {
                self.load(with_neighbours(part.clone(), &blocks[1..]))?;
            }
            let known = found.len();
            self.pointers(part.clone(), found);
            if found.len() > known {
                last_find = part.end;
            } else if block.size.get() > LARGEST_SPARSE && part.end - last_find >= LONGEST_GAP {
                break;
            }
            let is_sample = part.start == block.start && block.size.get() > WINDOW;
            if is_sample && found.is_empty() {
                let words = self.words(part);
                let is_sparse = words.iter().filter(|&&it| it != 0).count() < words.len() / 2;
                if !is_sparse || block.size.get() > LARGEST_SPARSE {
                    break;
                }
            }
        }
        Ok(())
    }

    fn load(&mut self, range: Range<u64>) -> io::Result<()> {
        let words = (range.end - range.start).div_ceil(WORD);
        self.start = range.start;
        self.window.resize(words as usize, 0);
        memory::read(range.start, &mut self.window)
    }

    /// The whole words of a range that has been loaded.
    fn words(&self, range: Range<u64>) -> &[usize] {
        let position = |address| ((address - self.start) / WORD) as usize;
        &self.window[position(range.start)..position(range.end)]
    }

    fn pointers(&self, range: Range<u64>, found: &mut Vec<Pointer>) {
        let index = &self.index;
        for &word in self.words(range) {
            let word = word as u64;
            if index.whole.start <= word && word < index.whole.end {
                for among in [0..index.first_lent, index.first_lent..index.extents.len()] {
                    found.extend(index.find(among, word).map(|id| (id, word)));
                }
            }
        }
    }
}

/// Cuts a range into parts that fit the window.
fn parts(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = range.clone().step_by(WINDOW as usize);
    starts.map(move |start| start..range.end.min(start + WINDOW))
}

/// Extends a range over the blocks that follow it closely, since a call costs more than a page does.
fn with_neighbours(mut range: Range<u64>, following: &[Listed]) -> Range<u64> {
    for next in following {
        let is_close = (range.start..range.end + PAGE).contains(&next.start);
        if !is_close || next.end() > range.start + WINDOW {
            break;
        }
        if next.may_point {
            range.end = range.end.max(next.end());
        }
    }
    range
}
