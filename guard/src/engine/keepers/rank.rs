//! Which holders are to blame.
//!
//! A ring buffer holds the survivors of many steps too. But it held as many in an earlier scan, or else
//! it has since begun to drop its oldest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Classifier;
use super::graph::{Graph, NodeId};
use super::holders::{Dated, Holder};
use crate::model::{KeeperKind, MOST_KEEPERS, StackId, StepId};

/// A holder is left out if it has gained over less than this part of the longest span.
const LEAST_SPAN: f64 = 0.75;

/// A keeper accounts for at least this part of the leak, besides what those before it hold.
const LEAST_SHARE: f64 = 0.1;

/// Holders whose gains are this close count as equal, and their kind decides.
const NEARLY: f64 = 0.9;

/// A value's unused bytes often hold the address of the last step's, which makes a false chain. So a
/// chain's gain counts for this much beside another kind's, and this much of it has to be its own.
const TRUST_IN_CHAINS: f64 = 0.5;

/// A queue that lengthens drops its oldest entries at an even pace. One that drops them this many times
/// as fast as it did before the earlier scan has reached a bound.
const FASTER_WHEN_FULL: u64 = 2;

/// Stale pointers can give a holder this many dates. With no more, it gains only what it alone leads to.
const DOUBTFUL_STEPS: usize = 5;

/// A holder that is to blame.
#[derive(Debug)]
pub(crate) struct Ranked {
    pub kind: KeeperKind,
    /// The commonest stack of its own blocks.
    pub stack: StackId,
    /// The number of steps whose survivors it holds.
    pub steps: u64,
    /// The blocks that can be reached only through it.
    pub alone: Vec<NodeId>,
    /// Those that something else leads to as well.
    pub shared: Vec<NodeId>,
}

struct Candidate {
    holder: Holder,
    reached: Vec<bool>,
    /// The weight that it holds now, and how much of that was made since the earlier scan.
    weight: u64,
    gain: u64,
}

/// The keepers in `now`, the likeliest first. There are none if the evidence is weak.
pub(crate) fn rank(now: &Graph, earlier: &Graph, classifier: &mut impl Classifier) -> Vec<Ranked> {
    let (now, earlier) = (Dated::new(now, classifier), Dated::new(earlier, classifier));
    let total = |dated: &Dated| dated.weights.iter().sum::<u64>();
    let least = match classifier.is_exact() {
        true => LEAST_SHARE * total(&now).saturating_sub(total(&earlier)) as f64,
        false => 0.0,
    };
    let mut candidates = candidates(&now, &earlier, classifier);
    candidates.retain(|it| it.gain > 0 && it.gain as f64 >= least);

    let mut unexplained = now.weights.clone();
    let mut keepers = Vec::new();
    while let Some(next) = take_likeliest(&mut candidates) {
        let news = weigh(&unexplained, &next.reached) as f64;
        let least_part = match next.holder.kind {
            KeeperKind::Chain => TRUST_IN_CHAINS,
            _ => 1.0 - NEARLY,
        };
        if news >= least && news >= least_part * next.weight as f64 {
            let weights = unexplained.iter_mut().zip(&next.reached);
            weights.filter(|it| *it.1).for_each(|it| *it.0 = 0);
            keepers.push(describe(&now, &next));
        }
    }
    keepers
}

/// The holders that are still growing, and that span the most of the run.
fn candidates(now: &Dated, earlier: &Dated, classifier: &impl Classifier) -> Vec<Candidate> {
    let before = earlier.holders();
    let former = |holder: &Holder| {
        let mut before = before.iter();
        before.find(|it| (it.kind, it.line) == (holder.kind, holder.line))
    };
    let mut holders = now.holders();
    holders.retain(|it| classifier.suspects(it.kind, it.line));
    let [then, latest] = [earlier, now].map(|it| it.graph.latest_step());
    holders.retain(|it| {
        former(it).is_none_or(|former| {
            it.dates.len() > former.dates.len() && !has_filled((former, then), (it, latest))
        })
    });
    let longest = holders.iter().map(|it| it.span).max().unwrap_or(0);
    holders.retain(|it| it.span as f64 >= LEAST_SPAN * longest as f64);
    holders.sort_by_key(|it| (it.kind, Reverse(it.dates.len())));
    holders.truncate(MOST_KEEPERS);

    let weights = now.weights.iter().zip(&now.graph.nodes);
    let recent = weights.map(|(&weight, node)| weight * u64::from(node.born > then));
    let recent: Vec<u64> = recent.collect();
    let candidate = |holder: Holder| {
        let reached = now.graph.reach(holder.blocks.iter().copied(), &[]);
        let gain = match holder.dates.len() <= DOUBTFUL_STEPS {
            true => weigh(&recent, &held_alone(now.graph, &holder, &reached)),
            false => weigh(&recent, &reached),
        };
        Candidate {
            weight: weigh(&now.weights, &reached),
            gain,
            holder,
            reached,
        }
    };
    holders.into_iter().map(candidate).collect()
}

/// Whether a holder has become a ring between two scans, each given with its step.
fn has_filled((former, then): (&Holder, StepId), (holder, now): (&Holder, StepId)) -> bool {
    let dropped = holder.oldest().0.saturating_sub(former.oldest().0);
    let at_former_pace = former.oldest().0 * now.0.saturating_sub(then.0) / then.0.max(1);
    dropped > FASTER_WHEN_FULL * at_former_pace.max(1)
}

/// The candidates are in the order of their kinds. Of chains that hold as much, the one that leads to
/// the most blocks holds the others.
fn take_likeliest(candidates: &mut Vec<Candidate>) -> Option<Candidate> {
    let is_chain = |it: &Candidate| it.holder.kind == KeeperKind::Chain;
    let worth = |it: &Candidate| it.gain as f64 * if is_chain(it) { TRUST_IN_CHAINS } else { 1.0 };
    let most = candidates.iter().map(worth).reduce(f64::max)?;
    let near = candidates
        .iter()
        .enumerate()
        .filter(|(_, it)| worth(it) >= NEARLY * most);
    let blocks = |it: &Candidate| it.reached.iter().filter(|&&reached| reached).count();
    let (first, _) = near.min_by_key(|(_, it)| is_chain(it).then(|| Reverse(blocks(it))))?;
    Some(candidates.remove(first))
}

fn weigh(weights: &[u64], marked: &[bool]) -> u64 {
    let pairs = weights.iter().zip(marked);
    pairs.filter(|it| *it.1).map(|it| it.0).sum()
}

/// Marks those of the `reached` blocks that can be reached only through the holder.
fn held_alone(graph: &Graph, holder: &Holder, reached: &[bool]) -> Vec<bool> {
    let others = graph.ids().filter(|&it| !reached[it as usize]);
    let mut marks = graph.reach(others, &holder.blocks);
    marks.iter_mut().for_each(|it| *it = !*it);
    marks
}

fn describe(dated: &Dated, candidate: &Candidate) -> Ranked {
    let graph = dated.graph;
    let Candidate {
        holder, reached, ..
    } = candidate;
    let is_alone = held_alone(graph, holder, reached);
    let held = graph.ids().filter(|&it| reached[it as usize]);
    let (alone, shared) = held.partition(|&it| is_alone[it as usize]);
    let mut stacks = BTreeMap::<StackId, usize>::new();
    for &block in holder
        .blocks
        .iter()
        .filter(|&&it| dated.line(it) == holder.line)
    {
        *stacks.entry(graph.node(block).stack).or_default() += 1;
    }
    let commonest = stacks.into_iter().max_by_key(|&(_, blocks)| blocks);
    Ranked {
        kind: holder.kind,
        stack: commonest.map_or(StackId::NONE, |(stack, _)| stack),
        steps: holder.dates.len() as u64,
        alone,
        shared,
    }
}
