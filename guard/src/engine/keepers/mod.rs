//! Finds what keeps a leak alive, in the graph of which live block points at which.
//!
//! A *survivor* is a live block of the sites that leak. A *holder* is a set of blocks, made by one
//! line, that leads to the survivors of several steps. [`holders`] finds them all, and [`rank`] picks
//! the *keepers* among them: those that have gained all through the run, and go on gaining.
//!
//! Any word that looks like a pointer counts as one, so some edges are false. They come from stale
//! copies of addresses, and lead to the survivors of few steps. That is why steps count before bytes.

mod graph;
mod holders;
mod parts;
mod rank;
#[cfg(test)]
mod tests;

pub(crate) use graph::{Adjacency, Graph, Node, NodeId};
pub(crate) use parts::{Dates, parts};
pub(crate) use rank::{Ranked, rank};

use crate::model::{KeeperKind, StackId};

/// Stands for a line of source code. Stacks that allocate at the same line have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LineId(pub u32);

/// What the search has to be told about the blocks.
pub(crate) trait Classifier {
    /// How much of the leak a block is, which is zero unless it is a survivor.
    fn weight(&mut self, node: &Node) -> u64;

    fn line(&mut self, stack: StackId) -> LineId;

    /// Whether a holder may be named at all.
    fn suspects(&self, kind: KeeperKind, line: LineId) -> bool;

    /// Whether the weights measure the leak. If they only mark it, a keeper needs no share of them.
    fn is_exact(&self) -> bool;
}
