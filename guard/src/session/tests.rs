//! Holds sessions and the engine against a naive model of the rules, which keeps the whole history and works
//! every statistic out from scratch.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::config::Rules;
use crate::engine::{Alarm, Cause};
use crate::model::*;

const PLACES: [Place; 4] = [
    Place::device(1),
    Place::device(0),
    Place::device(0).at(Layer::Lent),
    Place::HEAP,
];

#[derive(Clone, Copy, Debug)]
enum Op {
    /// With the position of its place, its size, and whether it is inside `allow`.
    Allocate(usize, u64, bool),
    Free(prop::sample::Index),
}

#[derive(Clone, Debug)]
struct Program {
    before: Vec<Op>,
    /// Each step, and what happens after it.
    steps: Vec<(Vec<Op>, Vec<Op>)>,
    /// How many of the steps a `#[warm_up]` runs.
    handed_over: usize,
    rules: Rules,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Allocation(Place, u64),
    Growth(Place, SignedBytes),
    Spike(Place, SignedBytes, SignedBytes),
}

fn programs() -> impl Strategy<Value = Program> {
    let op = || {
        prop_oneof![
            (0..PLACES.len(), 1..24u64, prop::bool::weighted(0.1))
                .prop_map(|(place, size, allowed)| Op::Allocate(place, size, allowed)),
            any::<prop::sample::Index>().prop_map(Op::Free),
        ]
    };
    let ops = |most| prop::collection::vec(op(), 0..most);
    let spike = prop_oneof![
        Just(Spike::Threshold),
        Just(Spike::Off),
        (0..20u64).prop_map(|bytes| Spike::Headroom(bytes.into()))
    ];
    let rules = (
        any::<bool>(),
        prop::option::of(0..4u64),
        0..20u64,
        spike,
        prop::bool::weighted(0.2),
    )
        .prop_map(|(strict, warmup, threshold, spike, only_device)| Rules {
            rule: if strict { Rule::Strict } else { Rule::NoGrowth },
            warmup,
            threshold: Some(threshold.into()),
            spike,
            patience: None,
            is_adaptive: false,
            finds_steps: false,
            is_injected: false,
            peak: None,
            memory: only_device.then(|| vec![Memory::Device]),
        });
    (
        ops(20),
        prop::collection::vec((ops(12), ops(3)), 3..14),
        0..3usize,
        rules,
    )
        .prop_map(|(before, steps, handed_over, rules)| Program {
            before,
            steps,
            handed_over,
            rules,
        })
}

#[derive(Clone)]
struct Plain(GuardId, Rc<RefCell<SessionCell<Plain>>>);

impl SessionHandle for Plain {
    fn id(&self) -> GuardId {
        self.0
    }

    fn epoch(&self) -> Epoch {
        Epoch(self.0.0)
    }

    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R {
        work(&mut self.1.borrow_mut())
    }
}

impl Plain {
    fn new(id: u64, rules: Rules, role: Role, warm_up: Option<&Self>) -> Self {
        let guard = Self(GuardId(id), Rc::default());
        let session = Session::new(String::new(), rules, role, Arc::default());
        guard.start(session, warm_up);
        guard
    }

    fn apply(&self, event: Event) -> Vec<Alarm> {
        self.drained(|session| session.apply(event)).unwrap()
    }
}

fn engine(program: &Program) -> Vec<Vec<Verdict>> {
    let mut live: Vec<LiveBlock<Plain>> = Vec::new();
    let mut run = |ops: &[Op], epoch, open: Option<(&Plain, StepId)>| {
        for &op in ops {
            match op {
                Op::Allocate(place, size, allowed) => {
                    let mut block =
                        Block::new(PLACES[place], size.into(), StackId(size as u32 % 3));
                    block.marks.allowed = allowed;
                    let live = live.push_mut(LiveBlock::new(block, epoch));
                    if let Some((guard, step)) = open.filter(|_| !allowed) {
                        let claim = guard
                            .with_cell(|it| it.allocate(step, &block, None, Provenance::default()));
                        live.add(guard, claim.unwrap());
                    }
                }
                Op::Free(_) if live.is_empty() => {}
                Op::Free(index) => live.remove(index.index(live.len())).free(open.into_iter()),
            }
        }
    };
    run(&program.before, Epoch(0), None);
    let mut endless = program.rules.clone();
    endless.warmup = Some(u64::MAX);
    let mut guard = Plain::new(1, endless, Role::WarmUp, None);
    let mut verdicts = Vec::new();
    for (index, (inside, after)) in program.steps.iter().enumerate() {
        if index == program.handed_over {
            guard = Plain::new(2, program.rules.clone(), Role::SteadyState, Some(&guard));
        }
        let step = StepId(index as u64 + 1);
        guard.apply(Event::Began(step, Reach::Current));
        run(inside, guard.epoch(), Some((&guard, step)));
        let mut found = Vec::new();
        for alarm in guard.apply(Event::Ended(step, Ending::Ended, &[])) {
            guard.drained(|it| it.judge.reported(&alarm));
            let place = alarm.place;
            match alarm.cause {
                Cause::Allocation { count, .. } => {
                    found.extend((0..count).map(|_| Verdict::Allocation(place, step.0)));
                }
                Cause::Growth { excess, offset, .. } => {
                    let gains = alarm.stacks.iter().map(|s| s.live.bytes - s.baseline.bytes);
                    assert_eq!(gains.sum::<SignedBytes>(), signed(excess + offset));
                    found.push(Verdict::Growth(place, signed(excess)));
                }
                Cause::Spike { rise, baseline } => {
                    found.push(Verdict::Spike(place, signed(rise), signed(baseline)));
                }
                Cause::Leak { .. } | Cause::Peak { .. } => panic!("these rules have no such check"),
            }
        }
        found.sort();
        verdicts.push(found);
        run(after, guard.epoch(), None);
    }
    verdicts
}

struct Life {
    place: Place,
    size: SignedBytes,
    born: usize,
    died: Option<usize>,
    in_step: bool,
    allowed: bool,
}

#[derive(Default)]
struct History {
    lives: Vec<Life>,
    now: usize,
}

impl History {
    fn run(&mut self, ops: &[Op], in_step: bool) {
        for &op in ops {
            self.now += 1;
            let mut live: Vec<_> = self
                .lives
                .iter_mut()
                .filter(|life| life.died.is_none())
                .collect();
            match op {
                Op::Allocate(place, size, allowed) => {
                    let (place, size, born) = (PLACES[place], size.into(), self.now);
                    self.lives.push(Life {
                        place,
                        size,
                        born,
                        died: None,
                        in_step,
                        allowed,
                    });
                }
                Op::Free(_) if live.is_empty() => {}
                Op::Free(index) => live.remove(index.index(live.len())).died = Some(self.now),
            }
        }
    }

    fn sum(&self, place: Place, which: impl Fn(&Life) -> bool) -> SignedBytes {
        let lives = self
            .lives
            .iter()
            .filter(|life| life.place == place && !life.allowed);
        lives.filter(|life| which(life)).map(|life| life.size).sum()
    }

    fn live(&self, place: Place, time: usize, leave_out: impl Fn(&Life) -> bool) -> SignedBytes {
        self.sum(place, |life| {
            let live = life.born <= time && life.died.is_none_or(|died| died > time);
            life.in_step && live && !leave_out(life)
        })
    }

    /// The highest level in a step. A freed block from before `guard_start` takes back what it has risen.
    fn rise(
        &self,
        place: Place,
        (start, end, guard_start): Span,
        leave_out: impl Fn(&Life) -> bool,
    ) -> SignedBytes {
        let mut taken_back = 0;
        let heights = (start..=end).map(|time| {
            let level = self.live(place, time, |_| false) - self.live(place, start, |_| false);
            let freed = self.sum(place, |life| {
                !life.in_step && life.born <= guard_start && time > start && life.died == Some(time)
            });
            taken_back += freed.min((level - taken_back).max(0));
            level
                - taken_back
                - self.sum(place, |life| {
                    life.in_step && life.born <= time && leave_out(life)
                })
        });
        heights.max().unwrap()
    }
}

/// When a step starts and ends, and when its guard started.
type Span = (usize, usize, usize);

fn model(program: &Program) -> Vec<Vec<Verdict>> {
    let Rules {
        rule,
        warmup,
        threshold,
        spike,
        memory,
        ..
    } = &program.rules;
    let warmup = program.handed_over + warmup.unwrap_or((program.handed_over == 0).into()) as usize;
    let baseline = warmup.max(2);
    let threshold = signed(threshold.unwrap()).max(1);
    let headroom = match spike {
        Spike::Headroom(headroom) => Some(signed(*headroom).max(1)),
        Spike::Threshold => Some(threshold),
        _ => None,
    };
    let mut history = History::default();
    history.run(&program.before, false);
    let mut guard_start = history.now;
    let (mut spans, mut verdicts) = (Vec::new(), Vec::new());
    let (mut offsets, mut ceilings) = ([0; PLACES.len()], [0; PLACES.len()]);
    for (index, (inside, after)) in program.steps.iter().enumerate() {
        let start = history.now;
        if index == program.handed_over {
            guard_start = start;
        }
        history.run(inside, true);
        let end = history.now;
        spans.push((start, end, guard_start));
        let mut found = Vec::new();
        for (at, place) in PLACES.into_iter().enumerate() {
            let live = history.live(place, end, |_| false);
            let kept = (live - history.live(place, start, |_| false)).max(0);
            let offset = kept.min(history.sum(place, |life| {
                !life.in_step
                    && life.born <= guard_start
                    && life.died.is_some_and(|died| died > start)
            }));
            offsets[at] += offset;
            let level = live - offsets[at];
            if index < baseline {
                ceilings[at] = ceilings[at].max(level);
            }
            if memory
                .as_ref()
                .is_some_and(|kinds| !kinds.contains(&place.memory))
            {
                continue;
            }
            if index >= warmup && *rule == Rule::Strict && place.layer == Layer::Held {
                let new = history
                    .lives
                    .iter()
                    .filter(|life| life.born > start && life.place == place);
                let large = new.filter(|life| !life.allowed && life.size >= threshold);
                found.extend(large.map(|_| Verdict::Allocation(place, index as u64 + 1)));
            }
            if index >= baseline && level - ceilings[at] >= threshold {
                found.push(Verdict::Growth(place, level - ceilings[at]));
                ceilings[at] = level;
            }
            if let Some(headroom) =
                headroom.filter(|_| index >= baseline && *rule == Rule::NoGrowth)
            {
                let rise = history.rise(place, spans[index], |_| false) - offset;
                let rises = spans[..baseline].iter().map(|&span| {
                    history.rise(place, span, |life| {
                        life.born > span.0 && life.died.is_none()
                    })
                });
                let largest = rises.max().unwrap();
                if rise - largest >= headroom {
                    found.push(Verdict::Spike(place, rise, largest));
                }
            }
        }
        found.sort();
        verdicts.push(found);
        history.run(after, false);
    }
    verdicts
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    #[test]
    fn the_engine_agrees_with_the_naive_model(program in programs()) {
        prop_assert_eq!(engine(&program), model(&program));
    }
}
