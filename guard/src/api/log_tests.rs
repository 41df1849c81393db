//! The same calls give the same reports whether they wait in the guards' logs or not.

use std::collections::BTreeMap;
use std::iter::Cycle;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::vec::IntoIter;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::Guard;
use crate::model::{Check, OnViolation, Place, Rule, Size, Threads};
use crate::report::Report;
use crate::runtime::guard::list;
use crate::runtime::ledger::blocks::Address;
use crate::runtime::ledger::events::{self, Freeing, NewBlock, tests::alone};
use crate::session::{MOST_EVENTS, SessionHandle};
use crate::sources::allocators;

const PLACE: Place = Place::device(0);

/// A driver that hands a freed address out again at once.
struct Driver {
    may_wait: bool,
    first: u64,
    live: Mutex<BTreeMap<u64, u64>>,
}

impl Driver {
    fn new(may_wait: bool) -> Self {
        static DRIVERS: AtomicU64 = AtomicU64::new(1);
        allocators::announce(PLACE);
        let first = DRIVERS.fetch_add(1, Relaxed) << 32;
        Self {
            may_wait,
            first,
            live: Mutex::default(),
        }
    }

    fn allocate(&self, bytes: u64) -> u64 {
        let mut live = self.live.lock().unwrap();
        let address = (self.first..).find(|at| !live.contains_key(at)).unwrap();
        live.insert(address, bytes);
        drop(live);
        let mut new = NewBlock::new(PLACE, address, bytes.into());
        new.is_driver_call = true;
        events::allocated(&new);
        self.settle();
        address
    }

    fn free(&self, address: u64, succeeds: bool) {
        let mut freeing = Freeing::NONE;
        assert!(
            events::begin_free(&mut freeing, Address::of(PLACE, address)),
            "it is live"
        );
        if succeeds {
            self.live.lock().unwrap().remove(&address);
        }
        freeing.end(succeeds);
        self.settle();
    }

    fn settle(&self) {
        if !self.may_wait {
            drain_all();
        }
    }

    fn pick(&self, index: Index) -> Option<u64> {
        let live: Vec<u64> = self.live.lock().unwrap().keys().copied().collect();
        (!live.is_empty()).then(|| *index.get(&live))
    }
}

fn drain_all() {
    list::for_each(|guard| _ = guard.drained(|_| ()));
}

fn guard(rule: Rule) -> Guard {
    let builder = Guard::builder()
        .rule(rule)
        .threshold(20)
        .threads(Threads::Current);
    builder.on_violation(OnViolation::Collect).build()
}

fn live(report: &Report) -> u64 {
    report.usage.iter().map(|usage| usage.live.get()).sum()
}

#[derive(Clone, Debug)]
enum Op {
    Allocate(u64),
    /// A block on the heap.
    Temporary(u64),
    Free(Index),
    FailToFree(Index),
    /// A free that the guard does not see.
    Lose(Index),
    FreeOnAnotherThread(Index),
    Allow(Vec<Op>),
    InnerStep(Vec<Op>),
    Rearm,
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let plain = || {
        prop_oneof![
            20 => (1..30u64).prop_map(Op::Allocate),
            16 => any::<Index>().prop_map(Op::Free),
            2 => (1..30u64).prop_map(Op::Temporary),
            1 => any::<Index>().prop_map(Op::FailToFree),
            1 => any::<Index>().prop_map(Op::Lose),
            1 => any::<Index>().prop_map(Op::FreeOnAnotherThread),
        ]
    };
    let few = || vec(plain(), 0..4);
    let op = prop_oneof![
        100 => plain(),
        6 => few().prop_map(Op::Allow),
        6 => few().prop_map(Op::InnerStep),
        1 => Just(Op::Rearm),
    ];
    vec(op, 0..12)
}

/// Lets one thread run at a time, in an order that is the same in every run.
struct Turns {
    state: Mutex<(Cycle<IntoIter<Index>>, Vec<usize>)>,
    changed: Condvar,
}

impl Turns {
    /// Gives the turn to any thread that has work left, which this one has not if it `is_done`.
    fn pass(&self, is_done: bool) {
        let (order, threads) = &mut *self.state.lock().unwrap();
        threads.drain(..usize::from(is_done));
        if let count @ 1.. = threads.len() {
            threads.rotate_left(order.next().unwrap().index(count));
        }
        self.changed.notify_all();
    }

    fn wait(&self, thread: usize) {
        let state = self.state.lock().unwrap();
        drop(self.changed.wait_while(state, |it| it.1[0] != thread));
    }
}

/// A thread's steps, and whether each is one or only the time between two.
type Script = Vec<(Vec<Op>, bool)>;

fn run_thread(script: &Script, rule: Rule, driver: &Driver, pause: &dyn Fn()) -> [Report; 2] {
    let guards = [guard(rule), guard(rule)];
    // The inner guard judges a step, whatever the operations are.
    (0..16).for_each(|_| guards[1].step(|| ()));
    for (ops, is_step) in script {
        match is_step {
            true => guards[0].step(|| run(ops, driver, &guards, pause)),
            false => run(ops, driver, &guards, pause),
        }
    }
    (0..16).for_each(|_| guards[0].step(|| ()));
    guards.map(Guard::finish)
}

fn run(ops: &[Op], driver: &Driver, guards: &[Guard; 2], pause: &dyn Fn()) {
    let free = |index| driver.pick(index).map(|address| driver.free(address, true));
    for op in ops {
        pause();
        match op {
            Op::Allocate(bytes) => _ = driver.allocate(*bytes),
            Op::Temporary(bytes) => {
                events::allocated(&NewBlock::new(Place::HEAP, driver.first, (*bytes).into()));
                events::freed(Address::of(Place::HEAP, driver.first));
            }
            Op::Free(index) => _ = free(*index),
            Op::FailToFree(index) => _ = driver.pick(*index).map(|at| driver.free(at, false)),
            Op::Lose(index) => {
                _ = driver
                    .pick(*index)
                    .map(|at| driver.live.lock().unwrap().remove(&at))
            }
            Op::FreeOnAnotherThread(index) => {
                std::thread::scope(|scope| _ = scope.spawn(|| free(*index)));
            }
            Op::Allow(ops) => super::allow("set-up", || run(ops, driver, guards, pause)),
            Op::InnerStep(ops) => guards[1].step(|| run(ops, driver, guards, pause)),
            Op::Rearm => guards[0].rearm(),
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(5), ..Config::default() })]

    /// The threads' steps are open at once, and they free each other's blocks and reuse their addresses.
    #[test]
    fn waiting_changes_no_report(
        rule in prop::sample::select(vec![Rule::Strict, Rule::NoGrowth, Rule::NoLeak]),
        scripts in vec(vec((ops(), prop::bool::weighted(0.9)), 3..10), 1..4),
        order in vec(any::<Index>(), 1..20),
        has_gauge in any::<bool>(),
    ) {
        let _alone = alone();
        let [waiting, at_once] = [true, false].map(|may_wait| {
            let state = (order.clone().into_iter().cycle(), (0..scripts.len()).collect());
            let turns = Turns { state: Mutex::new(state), changed: Condvar::new() };
            let driver = Driver::new(may_wait);
            let work = |thread| {
                turns.wait(thread);
                // A guard with a gauge ends its steps by another path.
                let _gauge = has_gauge.then(|| super::gauge("flat", || 0));
                let pause = || _ = (turns.pass(false), turns.wait(thread));
                let reports = catch_unwind(AssertUnwindSafe(|| run_thread(&scripts[thread], rule, &driver, &pause)));
                turns.pass(true);
                reports.unwrap()
            };
            std::thread::scope(|scope| {
                let threads: Vec<_> = (0..scripts.len()).map(|it| scope.spawn(move || work(it))).collect();
                threads.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>()
            })
        });
        prop_assert_eq!(waiting, at_once);
    }
}

#[test]
fn a_long_step_is_judged_in_several_parts() {
    let _alone = alone();
    let (driver, guard) = (Driver::new(true), guard(Rule::NoGrowth));
    (0..2).for_each(|_| guard.step(|| ()));
    guard.step(|| {
        let mut held = driver.allocate(8);
        for _ in 0..70_000 {
            driver.free(std::mem::replace(&mut held, driver.allocate(8)), true);
            list::for_each(|it| assert!(it.with_cell(|cell| cell.waiting()) < MOST_EVENTS));
        }
    });
    let report = guard.finish();
    assert_eq!((live(&report), report.usage[0].peak.get()), (8, 16));
}

#[test]
fn a_free_that_the_guard_has_heard_of_can_still_fail() {
    let _alone = alone();
    let (driver, guard) = (Driver::new(true), guard(Rule::Strict));
    guard.step(|| ());
    guard.step(|| {
        let mut freeing = Freeing::NONE;
        assert!(events::begin_free(
            &mut freeing,
            Address::of(PLACE, driver.allocate(50))
        ));
        drain_all();
        freeing.end(false);
    });
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!((violation.check, violation.count), (Check::Allocation, 1));
    assert_eq!((live(&report), report.usage[0].peak), (50, Size::bytes(50)));
}

#[test]
fn a_block_whose_free_went_unseen_ends_when_its_address_recurs() {
    let _alone = alone();
    let (driver, guard) = (Driver::new(true), guard(Rule::NoGrowth));
    let lose = |bytes| {
        driver.allocate(bytes);
        driver.live.lock().unwrap().clear();
    };
    guard.step(|| lose(1));
    guard.step(|| (lose(2), lose(4)));
    guard.step(|| driver.free(driver.allocate(8), true));
    assert_eq!(live(&guard.finish()), 0);
}

#[test]
fn sixteen_threads_free_each_others_blocks_and_lose_nothing() {
    let _alone = alone();
    let (driver, slots) = (Driver::new(true), <[Mutex<Option<u64>>; 8]>::default());
    let churn = |thread: u64| {
        let guard = guard(Rule::NoGrowth);
        for step in 0..100 {
            guard.step(|| {
                for turn in 0..10 {
                    driver.free(driver.allocate(3), true);
                    let slot = &slots[(thread + step + turn) as usize % slots.len()];
                    let other = slot.lock().unwrap().replace(driver.allocate(1 + thread));
                    other.inspect(|&address| driver.free(address, true));
                }
            });
        }
        guard
    };
    let guards: Vec<Guard> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|n| scope.spawn(move || churn(n))).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    let counted: u64 = guards.into_iter().map(|guard| live(&guard.finish())).sum();
    assert_eq!(counted, driver.live.lock().unwrap().values().sum::<u64>());
}
