//! Cuts the graph of the whole process down to what concerns each guard.
//!
//! Only the blocks that a guard counts, and those that lead to them, bear on its keepers. So a guard
//! keeps no copy of the weights, the data set or the other guards' blocks.

use super::graph::{Adjacency, Graph, NodeId};
use crate::model::StepId;

/// The blocks that one guard counts, each with the step that made it.
pub(crate) type Dates = Vec<(NodeId, StepId)>;

const LEFT_OUT: NodeId = NodeId::MAX;

/// For each guard, its blocks and all that lead to them.
pub(crate) fn parts(whole: &Graph, dates: &[Dates]) -> Vec<Graph> {
    let parents = whole.edges.reversed();
    dates.iter().map(|it| part(whole, &parents, it)).collect()
}

fn part(whole: &Graph, parents: &Adjacency, dates: &Dates) -> Graph {
    let mut new_ids = vec![LEFT_OUT; whole.nodes.len()];
    let mut pending = Vec::from_iter(dates.iter().map(|&(node, _)| node));
    while let Some(node) = pending.pop() {
        if std::mem::replace(&mut new_ids[node as usize], 0) == LEFT_OUT {
            pending.extend(parents.of(node));
        }
    }
    let kept = Vec::from_iter(whole.ids().filter(|&it| new_ids[it as usize] != LEFT_OUT));
    ((0..).zip(&kept)).for_each(|(new, &old)| new_ids[old as usize] = new);
    let new_id = |&old: &NodeId| Some(new_ids[old as usize]).filter(|&it| it != LEFT_OUT);

    let mut part = Graph {
        nodes: kept.iter().map(|&it| *whole.node(it)).collect(),
        edges: Adjacency::default(),
        roots: whole.roots.iter().filter_map(new_id).collect(),
    };
    let mut children = Vec::new();
    for &node in &kept {
        children.extend(whole.edges.of(node).iter().filter_map(new_id));
        part.edges.push(&mut children);
    }
    for &(node, step) in dates {
        part.nodes[new_ids[node as usize] as usize].born = step;
    }
    part
}
