//! Takes one guard's events to the statistics and checks of each place.

mod place;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::alarm::{Alarm, Cause, Severity};
use super::checks::Allocated;
use super::criterion::LEAST_STEPS;
use super::looks::{Look, Looks};
use super::schedule::{Phase, Schedule, Span, Window};
use super::statistics::{BlockKey, Serial};
use super::step_map::StepMap;
use crate::config::Rules;
use crate::model::{
    Block, Check, Demand, Ending, Marks, Place, Provenance, Reading, Role, Size, StepId, WarmUp,
};
use place::{Closed, PlaceState, position};

#[derive(Clone, Copy, Debug)]
struct StepState {
    phase: Phase,
    /// The position of the place where the driver's pool has refilled.
    refilled: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Judge {
    rules: Rules,
    role: Role,
    /// Whether alarms carry every stack, which the caps of suppressions need.
    pub is_thorough: bool,
    schedule: Schedule,
    span: Span,
    window: Window,
    looks: Looks,
    begun: u64,
    ended: u64,
    judged: u64,
    /// The ended steps of all warm-ups.
    warm: u64,
    next_serial: Serial,
    freed: u64,
    /// Blocks numbered below this came with a `#[warm_up]`.
    first_own_serial: Serial,
    open: StepMap<StepState>,
    /// The places that have blocks, and those that only have a total.
    places: Vec<PlaceState>,
    totals: Vec<PlaceState>,
    warm_up: WarmUp,
    allowed: BTreeMap<Arc<str>, (u64, Size)>,
    refills: BTreeMap<Place, u64>,
}

impl Judge {
    pub fn new(mut rules: Rules, role: Role) -> Self {
        // The guard that carries on from a `#[warm_up]` judges its peak.
        rules.peak.take_if(|_| role == Role::WarmUp);
        Self {
            schedule: Schedule::new(0, rules.warmup.unwrap_or(1)),
            span: Span {
                origin: rules.warmup.unwrap_or(0),
                latest: StepId(0),
            },
            window: Window::default(),
            looks: Looks::new(&rules),
            rules,
            role,
            is_thorough: true,
            begun: 0,
            ended: 0,
            judged: 0,
            warm: 0,
            next_serial: Serial(0),
            freed: 0,
            first_own_serial: Serial(0),
            open: StepMap::default(),
            places: Vec::new(),
            totals: Vec::new(),
            warm_up: WarmUp::default(),
            allowed: BTreeMap::new(),
            refills: BTreeMap::new(),
        }
    }

    /// A judge that carries on from this warm-up, if the warm-up has run and is not running now.
    pub fn successor(&self, rules: Rules) -> Option<Self> {
        let mut next = (self.ended > 0 && self.open.len() == 0).then(|| self.clone())?;
        for state in next.places.iter_mut().chain(&mut next.totals) {
            state.checkers.retain(|it| rules.applies(it.check()));
        }
        Some(Self {
            schedule: Schedule::new(0, self.ended.saturating_add(rules.warmup.unwrap_or(0))),
            span: Span {
                origin: self.begun.saturating_add(rules.warmup.unwrap_or(0)),
                ..self.span
            },
            looks: Looks::new(&rules),
            rules,
            role: Role::SteadyState,
            first_own_serial: self.next_serial,
            ..next
        })
    }

    /// Whether a block of the warm-up that this judge carries on from is its own too.
    pub fn has_inherited(&self, key: BlockKey) -> bool {
        key.serial < self.first_own_serial
    }

    /// Starts a new warm-up, which the open steps join. Live blocks stay counted.
    pub fn rearm(&mut self) {
        let start = self.ended + self.open.len() as u64;
        self.schedule = Schedule::new(start, self.rules.warmup.unwrap_or(1).max(1));
        self.open
            .values_mut()
            .for_each(|it| it.phase = Phase::WarmUp);
        self.warm_up = WarmUp::default();
        for state in &mut self.places {
            state.statistics.rearm();
            state.checkers.iter_mut().for_each(|it| it.rearm());
        }
        if !self.rules.applies(Check::Leak) {
            self.totals.clear();
        }
    }

    /// Judges the driver's blocks as if the run began with the next step.
    pub fn open_window(&mut self) {
        self.window = Window(Some(StepId(self.begun)));
        for state in self
            .places
            .iter_mut()
            .filter(|it| it.statistics.place.is_from_driver())
        {
            state.checkers =
                PlaceState::new(state.statistics.place, &self.rules, self.role).checkers;
            state.statistics.forget_survivors();
        }
    }

    /// Looks for leaks as if the run began with the next step.
    pub fn end_set_up(&mut self) {
        self.span.origin = self.begun;
        for state in self.places.iter_mut().chain(&mut self.totals) {
            state.restart_leak_check();
        }
    }

    /// The number that the next step to begin will have.
    #[inline]
    pub fn next_step(&self) -> StepId {
        StepId(self.begun + 1)
    }

    #[inline]
    pub fn begin(&mut self) {
        let (phase, refilled) = (self.schedule.phase(self.ended), None);
        (self.open).get_or_insert_with(self.next_step(), || StepState { phase, refilled });
        self.begun += 1;
    }

    #[inline]
    pub fn is_open(&self, step: StepId) -> bool {
        self.open.contains(step)
    }

    /// Whether `step` is open and past the warm-up.
    pub fn is_judging(&self, step: StepId) -> bool {
        (self.open.get(step)).is_some_and(|open| open.phase != Phase::WarmUp)
    }

    /// The alarm that allocating `block` now would raise. The block is not counted.
    pub fn refuse(&mut self, step: StepId, block: &Block) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        if self.is_judging(step) && self.rules.forbids(block.place, block.size) {
            let (first, serial) = (*block, self.next_serial);
            let index = position(&mut self.places, block.place, &self.rules, self.role);
            self.places[index].raise(
                step,
                &[Cause::Allocation {
                    first,
                    serial,
                    count: 1,
                }],
                true,
                &mut alarms,
            );
        }
        alarms
    }

    /// The key under which a new block will be counted, if `step` is open. Under `no_leak`, one from
    /// between steps counts for the next.
    #[inline(always)]
    pub fn new_key(&mut self, step: StepId, block: &Block) -> Option<BlockKey> {
        let step = match step {
            StepId::BETWEEN if self.rules.applies(Check::Leak) => self.next_step(),
            _ => self.is_open(step).then_some(step)?,
        };
        let serial = self.next_serial;
        self.next_serial.0 += 1;
        Some(BlockKey {
            step,
            serial,
            place: position(&mut self.places, block.place, &self.rules, self.role) as u32,
            stack: block.stack,
        })
    }

    /// Counts a block. No step may begin or end between [`Self::new_key`] and this.
    #[inline(always)]
    pub fn allocate(&mut self, key: BlockKey, size: Size, marks: Marks, provenance: Provenance) {
        let PlaceState {
            statistics,
            checkers,
        } = &mut self.places[key.place as usize];
        let (place, rules) = (statistics.place, &self.rules);
        let block = &Block {
            marks,
            ..Block::new(place, size, key.stack)
        };
        let phase = match self.open.get_mut(key.step) {
            Some(open) => {
                if marks.refilled && open.phase != Phase::WarmUp {
                    open.refilled = Some(key.place);
                }
                open.phase
            }
            None => self.schedule.phase(self.ended),
        };
        if phase != Phase::Steady && !place.counts_objects() {
            let block = key.serial.0;
            self.warm_up.record(Demand::Take { block, place, size });
            if phase == Phase::WarmUp {
                self.warm_up.allocations += 1;
                self.warm_up.bytes += size;
            }
        }
        let height = statistics.allocate(block, key, phase, provenance);
        let event = Allocated {
            block,
            key,
            phase,
            height,
            rules,
        };
        checkers.iter_mut().for_each(|it| it.allocated(&event));
    }

    /// Notes a block that was allocated inside `allow`, and enters it in no statistic.
    #[cold]
    pub fn allow(&mut self, reason: &Arc<str>, block: &Block) {
        if !block.place.counts_objects() {
            let (allocations, bytes) = self.allowed.entry(reason.clone()).or_default();
            *allocations += 1;
            *bytes += block.size;
        }
    }

    /// Frees one of the guard's blocks. `during` is its step on the freeing thread, if that is open.
    #[inline]
    pub fn free(&mut self, key: BlockKey, size: Size, during: StepId) {
        let during = || match self.open.len() {
            1 => self.open.newest(),
            _ => self.open.contains(during).then_some(during),
        };
        let PlaceState {
            statistics,
            checkers,
        } = &mut self.places[key.place as usize];
        let block = &Block::new(statistics.place, size, key.stack);
        if self.schedule.phase(self.ended) != Phase::Steady && !block.place.counts_objects() {
            let block = key.serial.0;
            self.warm_up.record(Demand::Give { block });
        }
        self.freed += 1;
        statistics.free(block, key, during);
        checkers.iter_mut().for_each(|it| it.freed(block, key));
    }

    /// Frees a block from before the guard, which offsets what `step` keeps.
    pub fn free_from_before(&mut self, block: &Block, step: StepId) {
        if self.is_open(step) {
            let index = position(&mut self.places, block.place, &self.rules, self.role);
            let PlaceState {
                statistics,
                checkers,
            } = &mut self.places[index];
            statistics.free_from_before(block, step);
            checkers
                .iter_mut()
                .for_each(|it| it.freed_from_before(block));
        }
    }

    /// Closes a step, and returns its alarms. One may come again in later steps until it has been
    /// [`reported`](Self::reported).
    #[inline]
    pub fn end(&mut self, step: StepId, ending: Ending, readings: &[Reading]) -> Vec<Alarm> {
        let Some(StepState { phase, refilled }) = self.open.remove(step) else {
            return Vec::new();
        };
        let is_whole = ending == Ending::Ended;
        if is_whole {
            self.ended += 1;
            if phase == Phase::WarmUp {
                self.warm_up.steps += 1;
                self.warm += 1;
            }
            self.judged += u64::from(phase >= self.first_judged_phase());
            if let Some(position) = refilled {
                let place = self.places[position as usize].statistics.place;
                *self.refills.entry(place).or_default() += 1;
            }
        }
        match ending {
            Ending::Discarded if step.0 == self.begun && step > self.span.latest => self.begun -= 1,
            _ => self.span.latest = self.span.latest.max(step),
        }
        if self.places.is_empty() && readings.is_empty() {
            return Vec::new();
        }
        let closed = Closed {
            step,
            phase,
            is_whole,
            span: self.span,
        };
        let mut alarms = self.check(closed, readings);
        if is_whole && let Some(look) = self.looks.take_due(self.span.steps()) {
            alarms.extend(self.look(look, look.severity(&self.rules)));
        }
        if ending == Ending::Discarded {
            Vec::new()
        } else {
            alarms
        }
    }

    /// The alarms of the run as a whole, up to the latest step that has closed.
    pub fn look_back(&mut self, severity: Severity) -> Vec<Alarm> {
        self.look(Look::Doubling, severity)
    }

    #[cold]
    fn look(&mut self, look: Look, severity: Severity) -> Vec<Alarm> {
        let (span, rules, mut alarms) = (self.span, &self.rules, Vec::new());
        if span.steps() < LEAST_STEPS {
            return alarms;
        }
        let states = self.places.iter_mut().chain(&mut self.totals);
        for PlaceState {
            statistics,
            checkers,
        } in states.filter(|it| rules.judges(it.statistics.place.memory))
        {
            // Naming stacks is slow. A total has none, and is cheap to judge.
            let has_stacks = statistics.all_survivors().next().is_some();
            let has_gained = statistics.has_gained_since_look(rules.large(statistics.place));
            if look == Look::Interim && has_stacks && !has_gained {
                continue;
            }
            let span = self.window.span(statistics.place, span);
            for checker in checkers {
                alarms.extend(
                    checker
                        .look_back(span, severity, statistics, rules)
                        .map(|cause| Alarm {
                            step: span.latest,
                            place: statistics.place,
                            cause,
                            stacks: statistics.stacks(|stack| stack.survivors.is_some()).into(),
                        }),
                );
            }
        }
        alarms
    }

    /// Puts a step that has just closed to the checks of every place.
    fn check(&mut self, closed: Closed, readings: &[Reading]) -> Vec<Alarm> {
        let (rules, mut alarms) = (&self.rules, Vec::new());
        for state in &mut self.places {
            let place = state.statistics.place;
            let closed = Closed {
                phase: self.window.phase(place, closed.step, closed.phase),
                span: self.window.span(place, closed.span),
                ..closed
            };
            let causes = state.close(closed, rules);
            if !causes.is_empty() {
                state.raise(closed.step, &causes, self.is_thorough, &mut alarms);
            }
        }
        // A replay may judge under another rule than the one that read the remainders.
        let is_judged = |it: &&Reading| !it.place.is_remainder() || rules.applies(Check::Leak);
        for reading in readings
            .iter()
            .filter(|_| closed.is_whole)
            .filter(is_judged)
        {
            let known = self.totals.len();
            let index = position(&mut self.totals, reading.place, rules, self.role);
            // The first reading is a baseline whenever it comes: nothing is known of the time before it.
            let phase = match index < known {
                true => closed.phase,
                false => closed.phase.min(Phase::Settling),
            };
            self.totals[index].read(reading, Closed { phase, ..closed }, rules, &mut alarms);
        }
        if !alarms.is_empty() {
            alarms.retain(|alarm| rules.judges(alarm.place.memory));
            alarms.sort_by_key(|alarm| alarm.cause.order());
        }
        alarms
    }

    /// Tells the check that raised an alarm that no suppression has excused it.
    pub fn reported(&mut self, alarm: &Alarm) {
        let states = self.places.iter_mut().chain(&mut self.totals);
        for PlaceState {
            statistics,
            checkers,
        } in states.filter(|it| it.statistics.place == alarm.place)
        {
            let raisers = checkers
                .iter_mut()
                .filter(|it| it.check() == alarm.cause.check());
            raisers.for_each(|checker| checker.reported(alarm.step, statistics));
        }
    }

    #[inline]
    fn first_judged_phase(&self) -> Phase {
        match self.rules.applies(Check::Spike) {
            true => Phase::Steady,
            false => Phase::Settling,
        }
    }
}
