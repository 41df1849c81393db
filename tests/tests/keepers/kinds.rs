//! What keeps a leak, and what only lies beside it.

use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};

use gpu_guard::KeeperKind::{Chain, Collection, Cycle, Forgotten};
use gpu_guard::{Check, Rule, Size, guarded, steady_state};
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

use crate::{STEPS, Tensor, assert_keeps, collecting, only, run, run_for, with_keepers};

const SIZE: usize = 32 * KIB;

/// Hands each step's tensor to `keep`, and to a healthy ring of the last eight.
fn beside_a_ring(mut keep: impl FnMut(usize, Tensor)) -> gpu_guard::Report {
    let mut ring = VecDeque::new();
    run(|step| {
        let tensor = Tensor::new(SIZE);
        ring.truncate(7);
        ring.push_front(tensor.clone());
        keep(step, tensor);
    })
}

#[test]
fn a_vec_and_what_it_alone_holds() {
    with_keepers(|| {
        let mut kept = Vec::new();
        let report = beside_a_ring(|_, it| kept.push(it)); // keeps: vec
        assert_keeps(only(&report), Collection, "vec");
        let keeper = &only(&report).keepers[0];
        let tensors = |bytes: Size| bytes.get() as usize / SIZE;
        assert_eq!(keeper.steps, STEPS as u64);
        assert_eq!([keeper.bytes, keeper.shared].map(tensors), [STEPS - 8, 8]);
    });
}

#[test]
fn the_other_collections_of_std() {
    with_keepers(|| {
        let mut table = HashMap::new();
        let report = beside_a_ring(|step, it| drop(table.insert(step, it))); // keeps: table
        assert_keeps(only(&report), Collection, "table");
        let mut tree = BTreeMap::new();
        let report = beside_a_ring(|_, it| drop(tree.insert(fastrand::u64(..), it))); // keeps: tree
        assert_keeps(only(&report), Collection, "tree");
        let mut list = LinkedList::new();
        let report = beside_a_ring(|_, it| list.push_back(it)); // keeps: list
        assert_keeps(only(&report), Collection, "list");
    });
}

#[test]
fn channels_that_nobody_reads() {
    with_keepers(|| {
        let (sender, _receiver) = mpsc::channel();
        let report = beside_a_ring(|_, it| drop(sender.send(it))); // keeps: std
        assert_keeps(only(&report), Collection, "std");
        let (sender, _receiver) = tokio::sync::mpsc::unbounded_channel();
        let report = beside_a_ring(|_, it| drop(sender.send(it))); // keeps: tokio
        assert_keeps(only(&report), Collection, "tokio");
    });
}

#[test]
fn a_collection_that_was_made_large_enough_says_so() {
    with_keepers(|| {
        let mut kept = Vec::with_capacity(100_000); // keeps: made
        let report = beside_a_ring(|_, it| kept.push(it));
        assert_keeps(only(&report), Collection, "made");
        assert_says(only(&report), &["made the collection, with room to spare"]);
    });
}

#[test]
fn a_long_ring_is_not_named_beside_a_rare_leak_of_the_same_site() {
    with_keepers(|| {
        let (mut ring, mut kept) = (VecDeque::new(), Vec::new());
        let report = run_for(400, |step| {
            let tensor = Tensor::new(SIZE);
            if step % 10 == 0 {
                kept.push(tensor); // keeps: rare
            } else {
                ring.truncate(60);
                ring.push_front(tensor);
            }
        });
        assert_keeps(only(&report), Collection, "rare");
    });
}

#[test]
fn a_ring_that_fills_late_in_the_run_is_not_named() {
    with_keepers(|| {
        let (mut ring, mut kept) = (VecDeque::new(), Vec::new());
        let report = run_for(400, |_| {
            let [tensor, other] = [SIZE; 2].map(Tensor::new);
            kept.push(other); // keeps: beside
            ring.truncate(320);
            ring.push_front(tensor);
        });
        assert_keeps(only(&report), Collection, "beside");
    });
}

#[test]
fn a_small_block_that_lives_long_hides_no_leak_of_its_site() {
    with_keepers(|| {
        let (mut kept, mut node) = (Vec::new(), Vec::new());
        let mut forward = |step: usize| {
            let sizes = [if step.is_multiple_of(120) { 1520 } else { 0 }, SIZE];
            let [small, output] = sizes.map(|bytes| black_box(vec![1u8; bytes]));
            if !small.is_empty() {
                drop(std::mem::replace(&mut node, small));
            }
            output
        };
        let report = run_for(200, |step| {
            let output = forward(step);
            if [9, 14, 60, 66, 71, 130, 139, 185, 192].contains(&step) {
                kept.push(output); // keeps: output
            }
        });
        assert_keeps(only(&report), Collection, "output");
    });
}

#[test]
fn a_chain_of_closures() {
    with_keepers(|| {
        let mut all: std::rc::Rc<dyn Fn()> = std::rc::Rc::new(|| {});
        let report = beside_a_ring(|_, it| {
            let earlier = all.clone();
            all = std::rc::Rc::new(move || drop((earlier(), it.clone()))); // keeps: closure
        });
        assert_keeps(only(&report), Chain, "closure");
    });
}

#[test]
fn forgotten_blocks_and_cycles_are_told_as_such() {
    struct Peer(#[expect(dead_code)] Tensor, Mutex<Option<Arc<Peer>>>);
    with_keepers(|| {
        let report = run(|_| {
            std::mem::forget(black_box(vec![1u8; SIZE])); // keeps: forgotten
        });
        assert_keeps(only(&report), Forgotten, "forgotten");
        assert_says(only(&report), &["was forgotten", "`mem::forget`"]);

        let report = beside_a_ring(|_, it| {
            let peer = Arc::new(Peer(it, Mutex::new(None))); // keeps: cycle
            *peer.1.lock().unwrap() = Some(peer.clone());
        });
        assert_keeps(only(&report), Cycle, "cycle");
        assert_says(only(&report), &["reference cycle", "`Weak`"]);
    });
}

#[test]
fn an_array_in_a_static_or_on_the_stack_is_weak_evidence() {
    static SLOTS: Mutex<[Vec<u8>; STEPS]> = Mutex::new([const { Vec::new() }; STEPS]);
    with_keepers(|| {
        let mut on_stack = [const { Vec::new() }; STEPS];
        for slots in [&mut on_stack, &mut SLOTS.lock().unwrap()] {
            let report = run(|step| slots[step] = vec![1; SIZE]); // blame: slot
            let violation = only(&report);
            assert_eq!(violation.keepers, []);
            assert_eq!(violation.location(), violation.sites[0].location());
            assert_blames(violation, "slot");
            assert_says(violation, &["too weak to name a keeper"]);
        }
    });
}

#[test]
fn growth_names_its_keeper_at_the_third_step() {
    with_keepers(|| {
        let (guard, mut kept) = (collecting(Rule::NoGrowth).build(), Vec::new());
        for _ in 0..5 {
            guard.step(|| kept.push(Tensor::new(MIB))); // keeps: growth
        }
        let report = guard.finish();
        assert_eq!(
            (only(&report).check, only(&report).step),
            (Check::Growth, 3)
        );
        assert_keeps(only(&report), Collection, "growth");
    });
}

#[test]
fn growth_that_has_just_begun_does_not_name_the_ring_beside_it() {
    with_keepers(|| {
        let guard = collecting(Rule::NoGrowth).warmup(10).build();
        let (mut ring, mut kept) = (VecDeque::new(), VecDeque::new());
        for step in 0..20 {
            guard.step(|| {
                ring.truncate(7);
                let takers = [&mut ring, &mut kept].into_iter();
                for taker in takers.take(1 + step / 19) {
                    taker.push_front(Tensor::new(MIB));
                }
            });
        }
        let report = guard.finish();
        assert_eq!(only(&report).keepers, []);
        assert_says(only(&report), &["too weak to name a keeper"]);
    });
}

#[test]
fn a_collection_that_is_dropped_before_the_verdict_is_named() {
    #[steady_state(rule = "no_leak", on_violation = "collect", threads = "current")]
    fn step(kept: &mut Vec<Tensor>) {
        kept.push(Tensor::new(SIZE)); // keeps: function
    }
    #[guarded]
    fn by_function() {
        let mut kept = Vec::new();
        (0..50).for_each(|_| step(&mut kept));
    }
    #[guarded]
    fn by_loop() {
        let mut kept = Vec::new();
        #[steady_state(rule = "no_leak", on_violation = "collect", threads = "current")]
        for _ in 0..50 {
            kept.push(Tensor::new(SIZE)); // keeps: loop
        }
    }
    with_keepers(|| {
        assert_keeps(only(&report_of(by_function)), Collection, "function");
        let report = report_of(by_loop);
        assert_keeps(only(&report), Collection, "loop");
        assert_eq!(only(&report).keepers[0].steps, 50);
    });
}

fn keep_small_embeddings() -> gpu_guard::Report {
    let mut index = Vec::new();
    run(|_| {
        for _ in 0..100 {
            let embedding = black_box(vec![0.5f32; 128]);
            index.push(embedding); // keeps: embeddings
        }
    })
}

#[test]
fn a_leak_of_small_blocks_is_seen_whole() {
    with_keepers(|| {
        let report = keep_small_embeddings();
        assert_keeps(only(&report), Collection, "embeddings");
        let embeddings = only(&report).keepers[0].largest.as_ref().unwrap();
        assert_eq!(embeddings.bytes.get() as usize, STEPS * 100 * 512);
        assert!(
            only(&report).bytes.get() as usize > STEPS * 90 * 512,
            "{report}"
        );
    });
}

#[test]
fn without_keepers_the_report_says_how_to_ask_for_them_where_they_would_help() {
    let ran = in_child(&[("GPU_GUARD_KEEPERS", "0")], || {
        let asks = |report: &gpu_guard::Report| {
            let text = only(report).to_string();
            (text.lines().last().unwrap()).contains("`GPU_GUARD_KEEPERS=1`")
        };
        let mut kept = Vec::new();
        assert!(asks(&run(|_| kept.push(Tensor::new(SIZE)))));

        let report = keep_small_embeddings();
        assert!(only(&report).bytes < Size::kib(256), "{report}");
        assert!(!asks(&report), "{report}");

        let (mut slab, mut end) = (vec![0u8; MIB], 0);
        let report = run_for(600, |_| {
            end += SIZE;
            if end > slab.len() {
                slab = black_box(vec![0; slab.len() * 3 / 2]);
            }
        });
        assert!(!asks(&report), "{report}");
    });
    assert!(ran.succeeded(), "{}", ran.stderr);
}

#[test]
fn small_blocks_that_are_freed_or_allowed_are_no_leak() {
    with_keepers(|| {
        let guard = collecting(Rule::NoLeak).threshold(4 * KIB as u64).build();
        let (mut recent, mut allowed) = (VecDeque::new(), LinkedList::new());
        let (to_worker, inbox) = mpsc::sync_channel(0);
        std::thread::spawn(|| inbox.into_iter().for_each(drop::<String>));
        for step in 0..2000 {
            guard.step(|| {
                recent.truncate(10);
                recent.push_front(step.to_string().repeat(20));
                to_worker.send(step.to_string().repeat(20)).unwrap();
                gpu_guard::allow("a log", || allowed.push_back([0u8; 100]));
            });
        }
        assert_silent(&guard.finish());
    });
}

#[test]
fn the_guards_own_small_blocks_are_no_leak() {
    #[steady_state(rule = "no_growth", threads = "current")]
    fn inner() {}
    #[steady_state(rule = "no_growth")]
    async fn task() {
        gpu_guard::allow_async("a wait", tokio::task::yield_now()).await;
    }
    with_keepers(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let guard = collecting(Rule::NoLeak).threshold(KIB as u64).build();
        for _ in 0..200 {
            guard.step(|| {
                let _hooks = (gpu_guard::gauge("pool", || 0), gpu_guard::flush(|| {}));
                gpu_guard::collect(|| (0..3).for_each(|_| inner()));
                gpu_guard::allow_up_to("a cache", "1 MiB", || black_box(vec![0; 9]));
                let adopter = gpu_guard::Adopter::current();
                std::thread::spawn(move || adopter.adopt(|| black_box(vec![0; 9])))
                    .join()
                    .unwrap();
            });
            runtime.block_on(guard.step_async(task()));
        }
        assert_silent(&guard.finish());
    });
}
