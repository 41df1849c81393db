//! One guard's figures for one place: the growth and spike checks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::block::SiteIndex;
use super::judge::Phase;
use super::rise::Rises;
use super::site::Moments;
use super::{Block, Cause, Claim, Level, Rules, Site, StackId, StepId, Worker, level, size};
use crate::{Place, Usage};

#[derive(Clone, Debug)]
pub(super) struct Account {
    pub place: Place,
    /// The live bytes of all the guard's steps, open ones included.
    live: Level,
    peak: Level,
    /// What freed blocks from before the guard have made up for, ever and since `ceiling` was set.
    offset: Level,
    recent_offset: Level,
    /// The baseline's highest figure, and the step that set it. `None` just after re-arming.
    ceiling: Option<(Level, StepId)>,
    rises: Rises,
    open: Vec<Tally>,
    sites: Vec<Site>,
    by_stack: FxHashMap<StackId, SiteIndex>,
    now: Moments,
}

/// What an open step has done to an account.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    step: StepId,
    /// The live bytes, less those at the step's start.
    level: Level,
    /// The same for the rise: a freed block from before the guard takes back what it has risen.
    height: Level,
    peak: Level,
    /// The step's own blocks that are live.
    own: Level,
    freed_from_before: Level,
}

impl Account {
    #[cold]
    pub fn new(place: Place) -> Self {
        Self {
            place,
            live: 0,
            peak: 0,
            offset: 0,
            recent_offset: 0,
            ceiling: Some((0, StepId(0))),
            rises: Rises::default(),
            open: Vec::new(),
            sites: Vec::new(),
            by_stack: FxHashMap::default(),
            now: Moments::default(),
        }
    }

    #[inline]
    fn tally(&mut self, step: StepId) -> &mut Tally {
        let known = self.open.iter().position(|tally| tally.step == step);
        let index = known.unwrap_or_else(|| self.add_tally(step));
        &mut self.open[index]
    }

    #[cold]
    fn add_tally(&mut self, step: StepId) -> usize {
        self.now.start += 1;
        self.now.peak += 1;
        self.open.push(Tally {
            step,
            ..Tally::default()
        });
        self.open.len() - 1
    }

    #[cold]
    fn add_site(&mut self, stack: StackId, step: StepId) -> SiteIndex {
        // There are no more sites than stacks, whose numbers are as wide.
        let index = SiteIndex(self.sites.len() as u32);
        self.sites.push(Site::new(stack, step));
        self.by_stack.insert(stack, index);
        index
    }

    /// The site of a stack, which is new if this is the first step in which it allocates.
    #[inline]
    pub fn site(&mut self, stack: StackId, step: StepId) -> SiteIndex {
        let known = self.by_stack.get(&stack).copied();
        known.unwrap_or_else(|| self.add_site(stack, step))
    }

    #[inline]
    pub fn allocate(&mut self, block: &Block, claim: Claim, phase: Phase, worker: Option<&Worker>) {
        let bytes = level(block.size);
        let tally = self.tally(claim.step);
        tally.level += bytes;
        tally.height += bytes;
        tally.own += bytes;
        let (reached, is_peak) = (tally.height, tally.height > tally.peak);
        tally.peak = tally.peak.max(reached);
        self.live += bytes;
        self.peak = self.peak.max(self.live);
        if phase != Phase::Steady {
            self.rises.allocate(claim, bytes, reached);
        }
        let site = &mut self.sites[claim.site.0 as usize];
        site.note(self.now);
        site.allocate(block, claim.step, phase == Phase::WarmUp, worker);
        self.now.peak += u64::from(is_peak);
    }

    /// `during` is the open step whose level the free lowers, if its own step has ended.
    #[inline]
    pub fn free(&mut self, block: &Block, claim: Claim, during: Option<StepId>) {
        let bytes = level(block.size);
        self.live -= bytes;
        let own = self
            .open
            .iter_mut()
            .find(|tally| tally.step == claim.step)
            .map(|tally| {
                tally.own -= bytes;
                tally.step
            });
        if let Some(step) = own.or(during) {
            let tally = self.tally(step);
            tally.level -= bytes;
            tally.height -= bytes;
        }
        self.rises.free(claim);
        let site = &mut self.sites[claim.site.0 as usize];
        site.note(self.now);
        site.free(block);
    }

    pub fn free_from_before(&mut self, block: &Block, step: StepId) {
        let tally = self.tally(step);
        tally.freed_from_before += level(block.size);
        tally.height -= level(block.size).min(tally.height.max(0));
    }

    /// What growth is judged on. The blocks of steps that are still open have not survived yet.
    fn figure(&self) -> Level {
        self.live - self.open.iter().map(|tally| tally.own).sum::<Level>() - self.offset
    }

    /// Whether no open step has touched it.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.open.is_empty()
    }

    /// Takes a step off the books and returns its rise, if it touched this account.
    pub fn close(&mut self, step: StepId) -> Option<Level> {
        let index = self.open.iter().position(|tally| tally.step == step)?;
        let tally = self.open.swap_remove(index);
        let offset = tally.freed_from_before.min(tally.level.max(0));
        self.offset += offset;
        self.recent_offset += offset;
        // The baseline leaves out the blocks that replaced older ones, since they are still live.
        Some(tally.peak - offset)
    }

    /// Adds a step that has just closed to the baseline.
    pub fn learn(&mut self, step: StepId, phase: Phase) {
        for site in &mut self.sites {
            site.note(self.now);
            let transient = site.at_peak.bytes - site.at_start.bytes.max(site.live.bytes);
            site.baseline_rise = site.baseline_rise.max(transient);
            site.settled = site.live;
            if phase == Phase::WarmUp {
                site.warm_up_kept = site.live.blocks;
            }
        }
        if self
            .ceiling
            .is_none_or(|(ceiling, _)| self.figure() >= ceiling)
        {
            self.rebase(step);
        }
    }

    /// Judges a steady step that has just closed: growth first, then the spike.
    pub fn judge(&mut self, rise: Level, rules: &Rules) -> [Option<Cause>; 2] {
        let growth = self.ceiling.and_then(|(ceiling, since)| {
            let excess = size(self.figure() - ceiling);
            let offset = size(self.recent_offset);
            (excess >= rules.large(self.place)).then_some(Cause::Growth {
                excess,
                since,
                offset,
            })
        });
        let spike = rules.headroom(self.place).and_then(|headroom| {
            let baseline = self.rises.exceeded_by(rise, level(headroom))?;
            Some(Cause::Spike {
                rise: size(rise),
                baseline: size(baseline),
            })
        });
        [growth, spike]
    }

    /// Makes the present level the one that growth is measured from.
    pub fn rebase(&mut self, step: StepId) {
        self.ceiling = Some((self.figure(), step));
        self.recent_offset = 0;
        for site in &mut self.sites {
            (site.baseline, site.settled) = (site.live, site.live);
        }
    }

    pub fn rearm(&mut self) {
        self.ceiling = None;
        self.rises = Rises::default();
        for site in &mut self.sites {
            site.baseline_rise = 0;
        }
    }

    pub fn sites(&mut self) -> Arc<[Site]> {
        self.sites.iter_mut().for_each(|site| site.note(self.now));
        let mut sites = self.sites.clone();
        sites.sort_by_key(|site| site.stack);
        sites.into()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            place: self.place,
            live: size(self.live),
            peak: size(self.peak),
        }
    }
}
