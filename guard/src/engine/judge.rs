//! One guard's steps and verdicts.
//!
//! ```text
//!            `warmup` steps ended              and at least two
//!   WarmUp ------------------------> Settling ------------------> Steady
//!   nothing is judged                allocations are judged       growth and spikes too
//!      ^                                                             |
//!      +--------------------------- re-arming -----------------------+
//! ```
//!
//! A step keeps the phase that it began in, so a call that overlaps the warm-up is part of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::account::Account;
use super::block::{AccountIndex, Serial};
use super::meter::Meter;
use super::{Block, Cause, Claim, Finding, Reading, Rules, StepId, Worker, push_in_place};
use crate::report::Demand;
use crate::{Allowed, Place, Rule, Size, Usage, WarmUp};

/// A result that the caller holds over first shows in the second step.
const LEAST_BASELINE: u64 = 2;

/// The most allocations and frees that the warm-up record keeps in order.
const MOST_DEMANDS: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    WarmUp,
    Settling,
    Steady,
}

#[derive(Clone, Debug)]
struct OpenStep {
    id: StepId,
    phase: Phase,
    /// The first forbidden allocation from each stack, and how many it made.
    forbidden: Vec<(Block, u64)>,
    refilled: Option<Place>,
}

#[derive(Clone, Debug)]
pub(crate) struct Judge {
    rules: Rules,
    begun: u64,
    ended: u64,
    judged: u64,
    /// The numbers of ended steps at which the warm-up and the baseline are over.
    warm_until: u64,
    baseline_until: u64,
    next_serial: Serial,
    /// Blocks numbered below this came with a `#[warm_up]`.
    first_own_serial: Serial,
    open: Vec<OpenStep>,
    accounts: Vec<Account>,
    meters: Vec<Meter>,
    warm_up: WarmUp,
    allowed: BTreeMap<Arc<str>, (u64, Size)>,
    refills: BTreeMap<Place, u64>,
}

impl Judge {
    pub fn new(rules: Rules) -> Self {
        let warm_until = rules.warmup.unwrap_or(1);
        Self {
            rules,
            begun: 0,
            ended: 0,
            judged: 0,
            warm_until,
            baseline_until: warm_until.max(LEAST_BASELINE),
            next_serial: Serial(0),
            first_own_serial: Serial(0),
            open: Vec::new(),
            accounts: Vec::new(),
            meters: Vec::new(),
            warm_up: WarmUp::default(),
            allowed: BTreeMap::new(),
            refills: BTreeMap::new(),
        }
    }

    /// A judge that carries on from this warm-up, if the warm-up has run and is not running now.
    pub fn heir(&self, rules: Rules) -> Option<Self> {
        (self.ended > 0 && self.open.is_empty()).then(|| {
            let warm_until = self.ended.saturating_add(rules.warmup.unwrap_or(0));
            Self {
                rules,
                warm_until,
                baseline_until: warm_until.max(LEAST_BASELINE),
                first_own_serial: self.next_serial,
                ..self.clone()
            }
        })
    }

    /// Whether a claim of the warm-up that this judge carries on from is its own too.
    pub fn inherited(&self, claim: Claim) -> bool {
        claim.serial < self.first_own_serial
    }

    /// Starts a new warm-up, which the open steps join. Live blocks stay on the books.
    pub fn rearm(&mut self) {
        let steps = self.rules.warmup.unwrap_or(1).max(1);
        let start = self.ended + self.open.len() as u64;
        self.warm_until = start.saturating_add(steps);
        self.baseline_until = self.warm_until.max(start + LEAST_BASELINE);
        for open in &mut self.open {
            open.phase = Phase::WarmUp;
            open.forbidden.clear();
        }
        self.warm_up = WarmUp::default();
        self.accounts.iter_mut().for_each(Account::rearm);
        self.meters.clear();
    }

    #[inline]
    fn phase(&self) -> Phase {
        match self.ended {
            ended if ended < self.warm_until => Phase::WarmUp,
            ended if ended < self.baseline_until => Phase::Settling,
            _ => Phase::Steady,
        }
    }

    #[inline]
    pub fn begin(&mut self) -> StepId {
        self.begun += 1;
        let id = StepId(self.begun);
        let phase = self.phase();
        push_in_place(&mut self.open, || OpenStep {
            id,
            phase,
            forbidden: Vec::new(),
            refilled: None,
        });
        id
    }

    /// Whether `step` is open and past the warm-up.
    pub fn is_judging(&self, step: StepId) -> bool {
        self.open
            .iter()
            .any(|open| open.id == step && open.phase != Phase::WarmUp)
    }

    /// The finding that allocating `block` now would be. The block is not put on the books.
    pub fn refuse(&mut self, step: StepId, block: &Block) -> Option<Finding> {
        let cause = Cause::Allocation {
            first: *block,
            count: 1,
        };
        (self.is_judging(step) && self.rules.forbids(block.place, block.size)).then(|| {
            let sites = self.account(block.place).sites();
            Finding {
                step,
                place: block.place,
                cause,
                sites,
            }
        })
    }

    /// Counts a block, if `step` is open. `worker` is the thread, if it is not the step's own.
    #[inline]
    pub fn allocate(
        &mut self,
        step: StepId,
        block: &Block,
        worker: Option<&Worker>,
    ) -> Option<Claim> {
        let open = self.open.iter_mut().find(|open| open.id == step)?;
        let phase = open.phase;
        if phase != Phase::WarmUp {
            if block.marks.refilled {
                open.refilled = Some(block.place);
            }
            if self.rules.forbids(block.place, block.size) && !block.marks.shrunk {
                open.forbid(block);
            }
        }
        let serial = self.next_serial;
        self.next_serial.0 += 1;
        if phase != Phase::Steady {
            self.record_take(block, serial, phase);
        }
        let index = self.account_index(block.place);
        let account = &mut self.accounts[index];
        let claim = Claim {
            step,
            serial,
            account: AccountIndex(index as u32),
            site: account.site(block.stack, step),
        };
        account.allocate(block, claim, phase, worker);
        Some(claim)
    }

    /// Notes a block that was allocated inside `allow`, and enters it in no figure.
    #[cold]
    pub fn allow(&mut self, reason: &Arc<str>, block: &Block) {
        if !block.place.counts_graphs() {
            let (allocations, bytes) = self.allowed.entry(reason.clone()).or_default();
            *allocations += 1;
            *bytes += block.size;
        }
    }

    /// Frees one of the guard's blocks. `during` is the step open on the freeing thread, if any.
    #[inline]
    pub fn free(&mut self, block: &Block, claim: Claim, during: Option<StepId>) {
        let during = match self.open.as_slice() {
            [only] => Some(only.id),
            open => during.filter(|&step| open.iter().any(|open| open.id == step)),
        };
        if self.phase() != Phase::Steady && !block.place.counts_graphs() {
            self.record(Demand::Give {
                block: claim.serial.0,
            });
        }
        self.accounts[claim.account.0 as usize].free(block, claim, during);
    }

    /// Frees a block from before the guard, which offsets what `step` keeps.
    pub fn offset(&mut self, block: &Block, step: StepId) {
        if self.open.iter().any(|open| open.id == step) {
            self.account(block.place).free_from_before(block, step);
        }
    }

    /// Ends a step. The findings come in the order allocation, growth, spike. Growth is found again
    /// in later steps until [`Self::rebase`] accepts it.
    pub fn end(&mut self, step: StepId, readings: &[Reading]) -> Vec<Finding> {
        let Some(open) = self.take_open(step) else {
            return Vec::new();
        };
        self.ended += 1;
        self.warm_up.steps += u64::from(open.phase == Phase::WarmUp);
        self.judged += u64::from(match open.phase {
            Phase::WarmUp => false,
            Phase::Settling => self.rules.rule == Rule::Strict,
            Phase::Steady => true,
        });
        if let Some(place) = open.refilled {
            *self.refills.entry(place).or_default() += 1;
        }
        let mut causes = open.allocations();
        let mut add = |place, found: [Option<Cause>; 2]| {
            causes.extend(found.into_iter().flatten().map(|cause| (place, cause)));
        };
        for account in &mut self.accounts {
            match account.close(step) {
                _ if open.phase != Phase::Steady => account.learn(step, open.phase),
                Some(rise) => add(account.place, account.judge(rise, &self.rules)),
                None => {}
            }
        }
        for reading in readings {
            let known = self
                .meters
                .iter()
                .position(|meter| meter.place == reading.place);
            let index = known.unwrap_or_else(|| {
                self.meters.push(Meter::new(reading, step));
                self.meters.len() - 1
            });
            add(
                reading.place,
                self.meters[index].read(reading, step, open.phase, &self.rules),
            );
        }
        if causes.is_empty() {
            return Vec::new();
        }
        self.findings(step, causes)
    }

    /// Does what [`Self::end`] would, if the step is well past the baseline and touched no account.
    #[inline]
    pub fn end_if_quiet(&mut self, step: StepId) -> bool {
        let is_quiet = matches!(&self.open[..], [only] if only.id == step && only.phase == Phase::Steady)
            && self.ended > self.baseline_until
            && self.accounts.iter().all(Account::is_at_rest);
        if is_quiet {
            self.open.clear();
            self.ended += 1;
            self.judged += 1;
        }
        is_quiet
    }

    /// Closes a step that did not run to its end. Only the allocation check applies to it.
    pub fn abandon(&mut self, step: StepId) -> Vec<Finding> {
        let Some(open) = self.take_open(step) else {
            return Vec::new();
        };
        for account in &mut self.accounts {
            account.close(step);
        }
        self.findings(step, open.allocations())
    }

    /// Makes the level that was found in `step` the baseline of `place`.
    pub fn rebase(&mut self, place: Place, step: StepId) {
        let accounts = self
            .accounts
            .iter_mut()
            .filter(|account| account.place == place);
        accounts.for_each(|account| account.rebase(step));
        let meters = self.meters.iter_mut().filter(|meter| meter.place == place);
        meters.for_each(|meter| meter.rebase(step));
    }

    fn take_open(&mut self, step: StepId) -> Option<OpenStep> {
        let index = self.open.iter().position(|open| open.id == step)?;
        Some(self.open.swap_remove(index))
    }

    fn findings(&mut self, step: StepId, mut causes: Vec<(Place, Cause)>) -> Vec<Finding> {
        causes.retain(|(place, _)| self.rules.judges(place.memory));
        causes.sort_by_key(|(_, cause)| match cause {
            Cause::Allocation { .. } => 0,
            Cause::Growth { .. } => 1,
            Cause::Spike { .. } => 2,
        });
        let mut evidence = BTreeMap::new();
        let findings = causes.into_iter().map(|(place, cause)| {
            let sites = evidence.entry(place).or_insert_with(|| {
                let account = self
                    .accounts
                    .iter_mut()
                    .find(|account| account.place == place);
                account.map(Account::sites).unwrap_or_default()
            });
            Finding {
                step,
                place,
                cause,
                sites: sites.clone(),
            }
        });
        findings.collect()
    }

    fn account(&mut self, place: Place) -> &mut Account {
        let index = self.account_index(place);
        &mut self.accounts[index]
    }

    #[inline(always)]
    fn account_index(&mut self, place: Place) -> usize {
        let known = self
            .accounts
            .iter()
            .position(|account| account.place == place);
        known.unwrap_or_else(|| self.add_account(place))
    }

    #[cold]
    fn add_account(&mut self, place: Place) -> usize {
        self.accounts.push(Account::new(place));
        self.accounts.len() - 1
    }

    #[cold]
    fn record_take(&mut self, block: &Block, serial: Serial, phase: Phase) {
        let Block { place, size, .. } = *block;
        if place.counts_graphs() {
            return;
        }
        self.record(Demand::Take {
            block: serial.0,
            place,
            size,
        });
        if phase == Phase::WarmUp {
            self.warm_up.allocations += 1;
            self.warm_up.bytes += size;
        }
    }

    #[cold]
    fn record(&mut self, demand: Demand) {
        if self.warm_up.demands.len() < MOST_DEMANDS {
            self.warm_up.demands.push(demand);
        } else {
            self.warm_up.truncated = true;
        }
    }
}

/// What reports read.
impl Judge {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn warm_up(&self) -> &WarmUp {
        &self.warm_up
    }

    pub fn ended_steps(&self) -> u64 {
        self.ended
    }

    /// The ended steps to which at least one check applied.
    pub fn judged_steps(&self) -> u64 {
        self.judged
    }

    /// How many steps end before the first to which a check applies.
    pub fn unjudged_steps(&self) -> u64 {
        if self.rules.rule == Rule::Strict {
            self.warm_until
        } else {
            self.baseline_until
        }
    }

    /// How many steps have ended since the warm-up, once it is over.
    pub fn steps_since_warm_up(&self) -> Option<u64> {
        self.ended.checked_sub(self.warm_until)
    }

    pub fn usage(&self) -> Vec<Usage> {
        let accounts = self.accounts.iter().map(Account::usage);
        let mut usage: Vec<_> = accounts
            .chain(self.meters.iter().map(Meter::usage))
            .collect();
        usage.retain(|usage| usage.peak > Size::ZERO);
        usage.sort_by_key(|usage| usage.place);
        usage
    }

    pub fn allowed(&self) -> Vec<Allowed> {
        let tallies = self
            .allowed
            .iter()
            .map(|(reason, &(allocations, bytes))| Allowed {
                reason: reason.to_string(),
                allocations,
                bytes,
            });
        tallies.collect()
    }

    /// The places where the driver's pool refilled in more than one step after the warm-up.
    pub fn refilling(&self) -> impl Iterator<Item = Place> {
        self.refills
            .iter()
            .filter(|&(_, &steps)| steps > 1)
            .map(|(&place, _)| place)
    }
}

impl OpenStep {
    #[cold]
    fn forbid(&mut self, block: &Block) {
        let same = |first: &Block| (first.place, first.stack) == (block.place, block.stack);
        match self.forbidden.iter_mut().find(|(first, _)| same(first)) {
            Some((_, count)) => *count += 1,
            None => self.forbidden.push((*block, 1)),
        }
    }

    fn allocations(&self) -> Vec<(Place, Cause)> {
        let forbidden = self.forbidden.iter();
        forbidden
            .map(|&(first, count)| (first.place, Cause::Allocation { first, count }))
            .collect()
    }
}
