//! The sets of blocks that lead to the survivors of several steps.
//!
//! Every block gets a *date*: the step that made the survivor nearest to it. A tensor's handle
//! thus has the date of its data, however many blocks lie between them, and whatever else it shares
//! with other tensors. A survivor of the block's own step comes first, since a stale pointer in the handle
//! may be a shorter way to another step's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::graph::{Adjacency, Graph, Node, NodeId};
use super::{Classifier, LineId};
use crate::model::{KeeperKind, Size, StepId};

/// False edges often lead to the survivors of two steps, and seldom to those of more.
const LEAST_STEPS: usize = 3;

/// An entry of a collection seldom has more blocks pointing at it.
const MOST_OWNERS: usize = 3;

/// Following a line's blocks can take a pass over the graph, so only the likeliest are followed.
const MOST_CHAIN_LINES: usize = 16;

/// Blocks this large seldom have the same size by chance. That joins the nodes of a collection whose
/// first was made with it, or that several lines add to.
const LARGE_NODE: Size = Size::bytes(256);

#[derive(Debug)]
pub(super) struct Holder {
    pub kind: KeeperKind,
    pub line: LineId,
    pub blocks: Vec<NodeId>,
    /// The dates of what it holds, in order and each once.
    pub dates: Vec<StepId>,
    /// The longest stretch of the run over which one of its collections or chains has gained.
    pub span: u64,
}

impl Holder {
    /// The earliest date that false edges cannot account for.
    pub fn oldest(&self) -> StepId {
        self.dates[LEAST_STEPS - 1]
    }
}

/// A graph, with its survivors found and its blocks dated.
pub(super) struct Dated<'a> {
    pub graph: &'a Graph,
    pub weights: Vec<u64>,
    parents: Adjacency,
    /// `Node::NO_STEP` for a block that leads to no survivor.
    dates: Vec<StepId>,
    /// Known for the blocks that have a date.
    lines: Vec<LineId>,
}

/// The holders so far, one for each kind and line.
#[derive(Default)]
struct Holders(BTreeMap<(KeeperKind, LineId), Holder>);

impl<'a> Dated<'a> {
    pub fn new(graph: &'a Graph, classifier: &mut impl Classifier) -> Self {
        let weights: Vec<u64> = graph.nodes.iter().map(|it| classifier.weight(it)).collect();
        let parents = graph.edges.reversed();
        let mut dates = vec![Node::NO_STEP; weights.len()];
        let mut queue: Vec<NodeId> = graph.ids().filter(|&it| weights[it as usize] > 0).collect();
        // Of survivors that are equally near, the oldest gives the date.
        queue.sort_by_key(|&survivor| graph.node(survivor).born);
        for &survivor in &queue {
            dates[survivor as usize] = graph.node(survivor).born;
        }
        for crosses_steps in [false, true] {
            let mut next = 0;
            while let Some(&node) = queue.get(next) {
                next += 1;
                let date = dates[node as usize];
                for &parent in parents.of(node) {
                    if dates[parent as usize] == Node::NO_STEP
                        && (crosses_steps || graph.node(parent).born == date)
                    {
                        dates[parent as usize] = date;
                        queue.push(parent);
                    }
                }
            }
        }
        let mut lines = vec![LineId(0); weights.len()];
        for node in queue {
            lines[node as usize] = classifier.line(graph.node(node).stack);
        }
        Self {
            graph,
            weights,
            parents,
            dates,
            lines,
        }
    }

    pub fn holders(&self) -> Vec<Holder> {
        let mut holders = Holders::default();
        self.collections(&mut holders);
        self.chains(&mut holders);
        self.unreachable(&mut holders);
        let mut holders: Vec<Holder> = holders.0.into_values().collect();
        holders.iter_mut().for_each(|it| distinct(&mut it.dates));
        holders
    }

    /// A collection is one block with entries of many dates, or the linked nodes of a tree or queue.
    fn collections(&self, holders: &mut Holders) {
        let mut seen = vec![false; self.dates.len()];
        let (mut blocks, mut dates) = (Vec::new(), Vec::new());
        for first in self.dated() {
            let mut is_new = |block: &NodeId| !std::mem::replace(&mut seen[*block as usize], true);
            blocks.extend(Some(first).filter(&mut is_new));
            let mut next = 0;
            while let Some(&block) = blocks.get(next) {
                next += 1;
                for child in self.children(block) {
                    match self.is_link(block, child) {
                        true => blocks.extend(Some(child).filter(&mut is_new)),
                        false if self.is_common(child) => {}
                        false => dates.push(self.date(child)),
                    }
                }
                let parents = self.parents.of(block).iter().copied();
                let linked = parents.filter(|&it| self.is_link(it, block));
                blocks.extend(linked.filter(&mut is_new));
            }
            // The nodes of a tree of plain values are the leak themselves.
            let leaked = blocks
                .iter()
                .filter(|&&it| blocks.len() > 1 && self.weights[it as usize] > 0);
            dates.extend(leaked.map(|&it| self.date(it)));
            if self.is_held_from_outside(&blocks) {
                dates.clear();
            }
            if let Some(&newest) = blocks.iter().max_by_key(|&&it| self.born(it)) {
                let line = self.line(newest);
                holders.add(KeeperKind::Collection, line, blocks.drain(..), &mut dates);
            }
        }
    }

    /// Whether many blocks share one that has only borrowed another step's date, as the copies of a model
    /// share its weights. It is an entry of none, or each would seem to hold what its stale pointers lead to.
    fn is_common(&self, block: NodeId) -> bool {
        self.born(block) != self.date(block) && self.parents.of(block).len() > MOST_OWNERS
    }

    /// A collection's owner points only at its ends. Blocks that are each held by something else are
    /// entries, which stale pointers seem to link.
    fn is_held_from_outside(&self, blocks: &[NodeId]) -> bool {
        let is_held = |&&block: &&NodeId| {
            let mut parents = self.parents.of(block).iter();
            parents.any(|&it| self.line(it) != self.line(block) && !self.is_link(it, block))
        };
        blocks.len() > 2 && blocks.iter().filter(is_held).count() > 2.max(blocks.len() / 2)
    }

    /// Whether an edge joins two nodes of one collection. Those of a tree point at each other, and
    /// those of a queue at younger ones. A value's operands are never younger, and never point back.
    fn is_link(&self, from: NodeId, to: NodeId) -> bool {
        let [one, other] = [from, to].map(|it| self.graph.node(it).size);
        from != to
            && (self.line(from) == self.line(to) || (one == other && one >= LARGE_NODE))
            && (self.born(from) < self.born(to) || self.graph.points_at(to, from))
    }

    /// A chain is a line whose block leads to the one that the same line made in an earlier step.
    fn chains(&self, holders: &mut Holders) {
        let mut carried = BTreeMap::<LineId, Vec<NodeId>>::new();
        for from in self.dated() {
            let is_older = |&to: &NodeId| self.born(to) < self.born(from);
            for to in self.operands(from).filter(is_older) {
                carried.entry(self.line(to)).or_default().push(to);
            }
        }
        let mut carried: Vec<_> = carried.into_iter().collect();
        carried.sort_by_key(|(_, blocks)| Reverse(blocks.len()));
        for (line, _) in carried.into_iter().take(MOST_CHAIN_LINES) {
            self.chains_of(line, holders);
        }
    }

    fn chains_of(&self, line: LineId, holders: &mut Holders) {
        let mut heads: Vec<NodeId> = self.dated().filter(|&it| self.line(it) == line).collect();
        heads.sort_by_key(|&head| Reverse(self.born(head)));
        let mut seen = vec![false; self.dates.len()];
        let (mut pending, mut links, mut dates) = (Vec::new(), Vec::new(), Vec::new());
        for head in heads {
            pending.push((head, true));
            while let Some((node, is_carried)) = pending.pop() {
                if is_carried && self.line(node) == line {
                    links.push(node);
                }
                if !std::mem::replace(&mut seen[node as usize], true) {
                    let operands = self.operands(node);
                    pending.extend(operands.map(|it| (it, self.born(it) < self.born(node))));
                }
            }
            dates.extend(links.iter().map(|&link| self.date(link)));
            holders.add(KeeperKind::Chain, line, links.drain(..), &mut dates);
        }
    }

    /// The children that a value might have been computed from.
    fn operands(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.children(node).filter(move |&child| {
            self.graph.node(child).is_counted()
                && self.born(child) <= self.born(node)
                && !self.graph.points_at(child, node)
        })
    }

    /// The blocks that nothing points at, and the cycles that nothing outside points at.
    fn unreachable(&self, holders: &mut Holders) {
        let graph = self.graph;
        let mut is_root = vec![false; self.dates.len()];
        graph
            .roots
            .iter()
            .for_each(|&it| is_root[it as usize] = true);
        let is_orphan = |&it: &NodeId| !is_root[it as usize] && self.parents.of(it).is_empty();
        let orphans: Vec<NodeId> = self.dated().filter(is_orphan).collect();
        let reached = graph.reach(orphans.iter().chain(&graph.roots).copied(), &[]);
        let cycles = self.on_cycles(&reached);
        for (kind, mut blocks) in [
            (KeeperKind::Forgotten, orphans),
            (KeeperKind::Cycle, cycles),
        ] {
            blocks.sort_by_key(|&block| self.line(block));
            for same in blocks.chunk_by(|&one, &other| self.line(one) == self.line(other)) {
                let mut dates = same.iter().map(|&block| self.date(block)).collect();
                holders.add(kind, self.line(same[0]), same.iter().copied(), &mut dates);
            }
        }
    }

    /// What is left of the unreached blocks when those that lead to no cycle are peeled off.
    fn on_cycles(&self, reached: &[bool]) -> Vec<NodeId> {
        let is_adrift = |&it: &NodeId| !reached[it as usize];
        let adrift = || self.dated().filter(is_adrift);
        let mut ways_on = vec![0; reached.len()];
        adrift().for_each(|it| ways_on[it as usize] = self.children(it).filter(is_adrift).count());
        let mut ends: Vec<NodeId> = adrift().filter(|&it| ways_on[it as usize] == 0).collect();
        while let Some(end) = ends.pop() {
            // The parents of a block that is adrift are adrift too.
            for &parent in self.parents.of(end) {
                ways_on[parent as usize] -= 1;
                ends.extend((ways_on[parent as usize] == 0).then_some(parent));
            }
        }
        adrift().filter(|&it| ways_on[it as usize] > 0).collect()
    }

    fn dated(&self) -> impl Iterator<Item = NodeId> {
        let ids = self.graph.ids();
        ids.filter(|&it| self.date(it) != Node::NO_STEP)
    }

    /// Those that lead to a survivor.
    fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let children = self.graph.edges.of(node).iter().copied();
        children.filter(|&it| self.date(it) != Node::NO_STEP)
    }

    fn date(&self, node: NodeId) -> StepId {
        self.dates[node as usize]
    }

    pub fn line(&self, node: NodeId) -> LineId {
        self.lines[node as usize]
    }

    fn born(&self, node: NodeId) -> StepId {
        self.graph.node(node).born
    }
}

impl Holders {
    /// Adds one collection or chain, if it has enough dates. It leaves `dates` empty.
    fn add(
        &mut self,
        kind: KeeperKind,
        line: LineId,
        blocks: impl Iterator<Item = NodeId>,
        dates: &mut Vec<StepId>,
    ) {
        distinct(dates);
        if dates.len() < LEAST_STEPS {
            return dates.clear();
        }
        let holder = self.0.entry((kind, line)).or_insert(Holder {
            kind,
            line,
            blocks: Vec::new(),
            dates: Vec::new(),
            span: 0,
        });
        // An eighth is left off each end, so that a few false edges cannot stretch it.
        let outliers = dates.len().div_ceil(8);
        let span = dates[dates.len() - 1 - outliers].0 - dates[outliers].0;
        holder.span = holder.span.max(span);
        holder.blocks.extend(blocks);
        holder.dates.append(dates);
    }
}

fn distinct(dates: &mut Vec<StepId>) {
    dates.dedup();
    dates.sort_unstable();
    dates.dedup();
}
