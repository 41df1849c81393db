//! The ranking, on graphs that are built by hand.

use super::*;
use crate::model::KeeperKind::*;
use crate::model::{Place, Size, StepId};

/// Each line has one stack, of the same number. Only `DATA` leaks.
const DATA: u32 = 1;
const HANDLE: u32 = 2;
const LOG: u32 = 3;
const OTHER: u32 = 4;

/// Too small for blocks to be taken for the nodes of one collection by their size alone.
const BYTES: u64 = 64;

struct Plain;

impl Classifier for Plain {
    fn weight(&mut self, node: &Node) -> u64 {
        u64::from(node.stack.0 == DATA && node.is_counted()) * node.size.get()
    }

    fn line(&mut self, stack: StackId) -> LineId {
        LineId(stack.0)
    }

    fn suspects(&self, _: KeeperKind, _: LineId) -> bool {
        true
    }

    fn is_exact(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct Heap {
    graph: Graph,
    edges: Vec<Vec<NodeId>>,
}

impl Heap {
    fn block(&mut self, line: u32, born: u64, points_at: &[NodeId]) -> NodeId {
        self.graph.nodes.push(Node {
            size: Size::bytes(BYTES),
            stack: StackId(line),
            place: Place::HEAP,
            born: StepId(born),
        });
        self.edges.push(points_at.to_vec());
        self.graph.nodes.len() as NodeId - 1
    }

    fn variable(&mut self, line: u32, born: u64, points_at: &[NodeId]) -> NodeId {
        let block = self.block(line, born, points_at);
        self.graph.roots.push(block);
        block
    }

    fn tensor(&mut self, born: u64) -> NodeId {
        let data = self.block(DATA, born, &[]);
        self.block(HANDLE, born, &[data])
    }

    fn tensors(&mut self, steps: impl Iterator<Item = u64>) -> Vec<NodeId> {
        steps.map(|step| self.tensor(step)).collect()
    }

    /// A variable that holds a tensor of each of these steps.
    fn list(&mut self, line: u32, born: u64, steps: impl Iterator<Item = u64>) -> Vec<NodeId> {
        let entries = self.tensors(steps);
        self.variable(line, born, &entries);
        entries
    }

    fn link(&mut self, from: NodeId, to: NodeId) {
        self.edges[from as usize].push(to);
    }
}

/// The kind, line and steps of each keeper after 100 steps. `build` makes the heap after so many.
fn keepers(build: impl Fn(&mut Heap, u64)) -> Vec<(KeeperKind, u32, u64)> {
    let named = |it: &Ranked| (it.kind, it.stack.0, it.steps);
    ranked(build).iter().map(named).collect()
}

fn ranked(build: impl Fn(&mut Heap, u64)) -> Vec<Ranked> {
    let [now, earlier] = [100, 64].map(|steps| {
        let mut heap = Heap::default();
        build(&mut heap, steps);
        heap.edges
            .iter_mut()
            .for_each(|it| heap.graph.edges.push(it));
        heap.graph
    });
    rank(&now, &earlier, &mut Plain)
}

#[test]
fn a_vec_is_named_and_not_the_struct_that_owns_it() {
    let found = keepers(|heap, steps| {
        let entries = heap.tensors(1..=steps);
        let buffer = heap.block(LOG, steps / 2, &entries);
        heap.variable(OTHER, 0, &[buffer]);
    });
    assert_eq!(found, [(Collection, LOG, 100)]);
}

#[test]
fn of_nested_collections_the_one_that_gains_entries_is_named() {
    let in_ten_lists = keepers(|heap, steps| {
        let lists: Vec<_> = (1..=10)
            .map(|first| {
                let entries = heap.tensors((first..=steps).step_by(10));
                heap.block(LOG, steps / 2, &entries)
            })
            .collect();
        heap.variable(OTHER, 1, &lists);
    });
    assert_eq!(in_ten_lists, [(Collection, LOG, 100)]);

    let in_lists_of_four = keepers(|heap, steps| {
        let lists: Vec<_> = (1..=steps)
            .step_by(4)
            .map(|first| {
                let entries = heap.tensors(first..first + 4);
                heap.block(OTHER, first, &entries)
            })
            .collect();
        heap.variable(LOG, steps / 2, &lists);
    });
    assert_eq!(in_lists_of_four, [(Collection, LOG, 25)]);
}

#[test]
fn the_nodes_of_a_queue_and_of_a_list_are_one_collection() {
    for points_back in [false, true] {
        let found = keepers(|heap, steps| {
            let mut last = heap.variable(LOG, 1, &[]);
            for step in 1..=steps {
                let entry = heap.tensor(step);
                let node = heap.block(LOG, step + 1, &[entry]);
                heap.link(last, node);
                if points_back {
                    heap.link(node, last);
                }
                last = node;
            }
        });
        assert_eq!(found, [(Collection, LOG, 100)]);
    }
}

#[test]
fn a_ring_is_not_named_beside_a_leak_that_holds_far_less() {
    // The last three were still filling at the earlier scan.
    for capacity in [8, 60, 70, 80, 90] {
        let found = keepers(|heap, steps| {
            heap.list(OTHER, 1, steps.saturating_sub(capacity) + 1..=steps);
            heap.list(LOG, 1, (1..=steps).step_by(10));
        });
        assert_eq!(found, [(Collection, LOG, 10)], "{capacity}");
    }
}

#[test]
fn a_ring_that_has_just_filled_does_not_hide_a_leak_that_began_late() {
    let found = keepers(|heap, steps| {
        heap.list(OTHER, 1, steps.saturating_sub(80) + 1..=steps);
        heap.list(LOG, 70, 70..=steps);
    });
    assert_eq!(found, [(Collection, LOG, 31)]);
}

#[test]
fn a_queue_that_lengthens_is_named_though_it_drops_its_oldest() {
    for percent_served in [2, 10, 50, 90] {
        let found = keepers(|heap, steps| {
            heap.list(LOG, 1, steps * percent_served / 100 + 1..=steps);
        });
        assert_eq!(found, [(Collection, LOG, 100 - percent_served)]);
    }
}

#[test]
fn a_ring_is_not_named_when_the_true_keeper_has_too_few_steps() {
    let found = keepers(|heap, steps| {
        heap.list(OTHER, 1, steps - 7..=steps);
        heap.list(LOG, 99, 99..=steps);
    });
    assert_eq!(found, []);
}

#[test]
fn what_a_ring_holds_too_is_not_counted_as_the_keepers_alone() {
    let found = ranked(|heap, steps| {
        let entries = heap.list(LOG, 1, 1..=steps);
        heap.variable(OTHER, 1, &entries[entries.len() - 8..]);
    });
    let sizes: Vec<_> = (found.iter().map(|it| (it.alone.len(), it.shared.len()))).collect();
    assert_eq!(sizes, [(1 + 2 * 92, 2 * 8)]);
}

#[test]
fn two_leaks_are_both_named_and_the_larger_leads() {
    let found = keepers(|heap, steps| {
        for (line, every) in [(LOG, 2), (OTHER, 1)] {
            heap.list(line, 1, (1..=steps).step_by(every));
        }
    });
    assert_eq!(found, [(Collection, OTHER, 100), (Collection, LOG, 50)]);
}

#[test]
fn a_chain_is_named_by_the_value_that_is_carried_over() {
    let found = keepers(|heap, steps| {
        let mut total = heap.block(OTHER, 0, &[]);
        for step in 1..=steps {
            let (loss, decayed) = (heap.tensor(step), heap.block(OTHER, step, &[total]));
            total = heap.block(LOG, step, &[decayed, loss]);
        }
        heap.graph.roots.push(total);
    });
    assert_eq!(found, [(Chain, LOG, 100)]);
}

#[test]
fn entries_that_each_point_at_the_last_steps_weights_are_no_chain() {
    let found = keepers(|heap, steps| {
        let entries: Vec<_> = (2..=steps)
            .map(|step| {
                let (weights, loss) = (heap.tensor(step - 1), heap.tensor(step));
                heap.block(OTHER, step, &[weights, loss])
            })
            .collect();
        heap.variable(LOG, 1, &entries);
    });
    assert_eq!(found, [(Collection, LOG, 99)]);
}

#[test]
fn forgotten_blocks_are_told_from_a_cycle() {
    let forgotten = keepers(|heap, steps| drop(heap.tensors(1..=steps)));
    assert_eq!(forgotten, [(Forgotten, HANDLE, 100)]);

    let cycles = keepers(|heap, steps| {
        for step in 1..=steps {
            let tensor = heap.tensor(step);
            let child = heap.block(LOG, step, &[tensor]);
            let parent = heap.block(LOG, step, &[child]);
            heap.link(child, parent);
        }
    });
    assert_eq!(cycles, [(Cycle, LOG, 100)]);
}

#[test]
fn blocks_that_variables_point_at_were_not_forgotten() {
    assert_eq!(
        keepers(|heap, steps| heap.graph.roots = heap.tensors(1..=steps)),
        []
    );
}

#[test]
fn a_few_stale_pointers_do_not_make_a_keeper() {
    let found = keepers(|heap, steps| {
        let entries = heap.tensors(1..=steps);
        let stale: Vec<_> = entries.into_iter().step_by(30).collect();
        heap.variable(OTHER, 1, &stale);
    });
    assert_eq!(found, [(Forgotten, HANDLE, 96)]);
}

#[test]
fn entries_that_stale_pointers_link_are_no_queue() {
    let found = keepers(|heap, steps| {
        let entries = heap.list(LOG, 1, 1..=steps);
        if steps == 100 {
            entries.windows(2).for_each(|it| heap.link(it[0], it[1]));
        }
    });
    assert_eq!(found, [(Collection, LOG, 100)]);
}

#[test]
fn a_few_stale_pointers_across_the_whole_run_do_not_hide_the_collection() {
    let found = keepers(|heap, steps| {
        let entries = heap.list(LOG, 1, 1..=steps);
        if steps == 100 {
            heap.link(entries[99], entries[98]);
            heap.link(entries[98], entries[50]);
            heap.link(entries[50], entries[0]);
        }
    });
    assert_eq!(found, [(Collection, LOG, 100)]);
}

#[test]
fn a_sum_is_named_and_not_a_false_chain_among_its_terms() {
    let found = keepers(|heap, steps| {
        let (mut total, mut last) = (heap.block(OTHER, 0, &[]), None);
        for step in 1..=steps {
            let term = heap.tensor(step);
            last.replace(term).inspect(|&last| heap.link(term, last));
            total = heap.block(LOG, step, &[total, term]);
        }
        heap.graph.roots.push(total);
    });
    assert_eq!(found, [(Chain, LOG, 100)]);
}

#[test]
fn entries_keep_their_own_dates_though_stale_pointers_are_a_shorter_way_to_one_survivor() {
    let found = keepers(|heap, steps| {
        let stale = heap.block(DATA, 1, &[]);
        let entries: Vec<_> = (1..=steps)
            .step_by(10)
            .map(|step| {
                let operand = heap.tensor(step);
                heap.block(OTHER, step, &[operand, stale])
            })
            .collect();
        heap.variable(LOG, 1, &entries);
    });
    assert_eq!(found, [(Collection, LOG, 10)]);
}

#[test]
fn a_ring_is_not_named_for_stale_pointers_to_what_something_else_holds() {
    let found = keepers(|heap, steps| {
        let entries = heap.tensors((1..=steps).step_by(10));
        for &entry in &entries {
            heap.variable(LOG, 0, &[entry]);
        }
        heap.variable(OTHER, 1, &entries[7..]);
    });
    assert_eq!(found, []);
}

#[test]
fn a_collection_of_few_steps_is_named_for_what_it_alone_holds() {
    let found = keepers(|heap, steps| {
        heap.list(LOG, 1, (1..=steps).step_by(30));
    });
    assert_eq!(found, [(Collection, LOG, 4)]);
}

#[test]
fn entries_that_share_weights_with_stale_pointers_are_not_each_a_collection() {
    let found = keepers(|heap, steps| {
        let states = heap.tensors(1..=steps);
        let weights =
            [1, 5, steps - 5, steps - 1].map(|at| heap.block(LOG, 0, &[states[at as usize]]));
        let sessions: Vec<_> = (states.iter().zip(1..))
            .map(|(&state, step)| heap.block(LOG, step, &[&weights[..], &[state]].concat()))
            .collect();
        heap.variable(OTHER, 1, &sessions);
    });
    assert_eq!(found, [(Collection, OTHER, 100)]);
}

#[test]
fn a_guards_part_has_its_blocks_and_what_leads_to_them() {
    let mut heap = Heap::default();
    let [weights, mine, theirs] = [OTHER, DATA, DATA].map(|line| heap.block(line, 0, &[]));
    let handle = heap.block(HANDLE, 0, &[weights, mine]);
    heap.variable(LOG, 0, &[handle, theirs]);
    (heap.edges.iter_mut()).for_each(|it| heap.graph.edges.push(it));
    let dates = [vec![(mine, StepId(7))], vec![(theirs, StepId(9))]];
    let [mine, theirs] = &parts(&heap.graph, &dates)[..] else {
        panic!("not a part for each guard")
    };
    let blocks = |part: &Graph| Vec::from_iter(part.nodes.iter().map(|it| (it.stack.0, it.born.0)));
    assert_eq!(blocks(mine), [(DATA, 7), (HANDLE, 0), (LOG, 0)]);
    assert_eq!([1, 2].map(|it| mine.edges.of(it)), [[0], [1]]);
    assert_eq!(mine.roots, [2]);
    assert_eq!(blocks(theirs), [(DATA, 9), (LOG, 0)]);
}
