//! The live blocks at one moment, and which of them points at which.

use crate::model::{Place, Size, StackId, StepId};

/// A position in [`Graph::nodes`].
pub(crate) type NodeId = u32;

/// A live block. Neither its address nor its contents are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub size: Size,
    pub stack: StackId,
    pub place: Place,
    /// The guard's step that made it, or [`Self::NO_STEP`].
    pub born: StepId,
}

impl Node {
    /// The step of a block that the guard does not count, such as one from before it.
    pub const NO_STEP: StepId = StepId(0);

    pub fn is_counted(&self) -> bool {
        self.born != Self::NO_STEP
    }
}

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Adjacency,
    /// The blocks that a static or a local variable points at.
    pub roots: Vec<NodeId>,
}

/// A list of nodes for each node, all in one array.
#[derive(Debug, Default)]
pub(crate) struct Adjacency {
    /// Where each node's list ends in `lists`.
    ends: Vec<usize>,
    lists: Vec<NodeId>,
}

impl Adjacency {
    /// Sets the list of the next node, and leaves `list` empty.
    pub fn push(&mut self, list: &mut Vec<NodeId>) {
        list.sort_unstable();
        list.dedup();
        self.lists.append(list);
        self.ends.push(self.lists.len());
    }

    /// A node's list, in ascending order.
    pub fn of(&self, node: NodeId) -> &[NodeId] {
        let node = node as usize;
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.lists[start..self.ends[node]]
    }

    /// The same edges, each turned round.
    pub(super) fn reversed(&self) -> Self {
        let mut counts = vec![0; self.ends.len()];
        self.lists.iter().for_each(|&to| counts[to as usize] += 1);
        // Each entry begins as the start of its list, and filling the list moves it to the end.
        let (mut ends, mut total) = (counts, 0);
        for end in &mut ends {
            total += std::mem::replace(end, total);
        }
        let mut lists = vec![0; total];
        for from in 0..self.ends.len() as NodeId {
            for &to in self.of(from) {
                lists[ends[to as usize]] = from;
                ends[to as usize] += 1;
            }
        }
        Self { ends, lists }
    }
}

impl Graph {
    pub(super) fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    /// The last step that made one of its blocks.
    pub(super) fn latest_step(&self) -> StepId {
        let steps = self.nodes.iter().map(|node| node.born);
        steps.max().unwrap_or(Node::NO_STEP)
    }

    pub(super) fn points_at(&self, from: NodeId, to: NodeId) -> bool {
        self.edges.of(from).binary_search(&to).is_ok()
    }

    /// Marks `starts` and all that they lead to, without entering the `barred` nodes.
    pub(super) fn reach(
        &self,
        starts: impl IntoIterator<Item = NodeId>,
        barred: &[NodeId],
    ) -> Vec<bool> {
        let mut seen = vec![false; self.nodes.len()];
        barred.iter().for_each(|&node| seen[node as usize] = true);
        let mut pending = Vec::new();
        for start in starts {
            pending.push(start);
            while let Some(node) = pending.pop() {
                if !std::mem::replace(&mut seen[node as usize], true) {
                    pending.extend(self.edges.of(node));
                }
            }
        }
        barred.iter().for_each(|&node| seen[node as usize] = false);
        seen
    }
}
