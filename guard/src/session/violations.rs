//! A guard's violations, one for each check, place and site, so that repeats take no memory.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::config::Suppressions;
use crate::engine::{Alarm, Cause};
use crate::model::{Check, Place, Search, StackId, StepId};
use crate::report::{Notice, Site, Violation, ViolationKey, notices};

#[derive(Debug, Default)]
pub(super) struct Violations {
    violations: Vec<Violation>,
    positions: FxHashMap<(Place, ViolationKey), usize>,
    /// The violation of each stack that has failed the allocation check.
    stacks: FxHashMap<(Place, StackId), ViolationKey>,
    /// The entries of the suppressions file that have excused something.
    used_suppressions: BTreeSet<usize>,
    /// Whether one of them has excused a gain in the driver's blocks.
    pub has_excused_the_driver: bool,
}

impl Violations {
    /// Counts an allocation from a stack that is already in the log, which needs no review.
    pub fn count_repeat(&mut self, alarm: &Alarm) -> Option<ViolationKey> {
        let Cause::Allocation { first, count, .. } = alarm.cause else {
            return None;
        };
        let key = *self.stacks.get(&(alarm.place, first.stack))?;
        self.repeat(self.positions[&(alarm.place, key)], count, alarm.step.0);
        Some(key)
    }

    /// Whether the leak in a place has been logged at this very step, as when `patience` is the last.
    pub fn has_leak(&self, place: Place, step: StepId) -> bool {
        let mut leaks = self.violations.iter().filter(|it| it.leak.is_some());
        leaks.any(|it| (it.place, it.last_step) == (place, step.0))
    }

    /// Whether a gain in the driver's blocks has been blamed or excused.
    pub fn accounts_for_the_driver(&self) -> bool {
        let is_gain = |it: &Violation| matches!(it.check, Check::Leak | Check::Growth);
        self.has_excused_the_driver
            || self
                .violations
                .iter()
                .any(|it| it.place.is_from_driver() && is_gain(it))
    }

    /// Logs the violation that came of `alarm`, and says whether it is the first of its site.
    pub fn add(&mut self, violation: &Violation, alarm: &Alarm) -> bool {
        let (place, key, next) = (violation.place, violation.key(), self.violations.len());
        // Sites that leak together may take turns at being the fastest.
        let is_same_leak = |it: &Violation| {
            it.place == place
                && it.leak.is_some()
                && it
                    .sites
                    .iter()
                    .any(|site| site.location() == violation.sites.first().and_then(Site::location))
        };
        let earlier = violation
            .leak
            .and_then(|_| self.violations.iter().position(is_same_leak));
        let index = *self
            .positions
            .entry((place, key))
            .or_insert(earlier.unwrap_or(next));
        if let Cause::Allocation { first, .. } = alarm.cause {
            self.stacks.insert((place, first.stack), key);
        }
        if index == next {
            self.violations.push(violation.clone());
        } else if violation.leak.is_some() {
            // A later verdict rests on more of the run, so its statistics replace the earlier one's.
            let Violation { step, count, .. } = self.violations[index];
            self.violations[index] = Violation {
                step,
                count: count + 1,
                ..violation.clone()
            };
        } else {
            self.repeat(index, violation.count, violation.step);
        }
        index == next
    }

    /// Whether a violation would only be counted, and not replace or join those that are logged.
    pub fn is_repeat(&self, violation: &Violation) -> bool {
        let key = (violation.place, violation.key());
        violation.leak.is_none() && self.positions.contains_key(&key)
    }

    /// Explains the violation that `step` has already brought in `place`, if there is one.
    pub fn add_keepers(&mut self, step: StepId, place: Place, search: &Search) {
        for it in &mut self.violations {
            // Growth may have come again while it waited for its keepers.
            if it.place == place
                && (it.last_step == step.0 || (it.leak.is_none() && it.step == step.0))
                && it.may_have_keepers()
                && !it.was_searched
            {
                it.explain_keepers(search.clone());
            }
        }
    }

    fn repeat(&mut self, index: usize, count: u64, step: u64) {
        let violation = &mut self.violations[index];
        violation.count += count;
        violation.last_step = violation.last_step.max(step);
    }

    pub fn note_uses(&mut self, entries: Vec<usize>, suppressions: &Suppressions) {
        entries
            .iter()
            .for_each(|&at| suppressions.entry(at).note_use());
        self.used_suppressions.extend(entries);
    }

    /// A notice for each entry that has excused nothing.
    pub fn unused(&self, suppressions: &Suppressions) -> impl Iterator<Item = Notice> {
        let entries = suppressions.entries().iter().enumerate();
        let unused = entries.filter(|(index, _)| !self.used_suppressions.contains(index));
        unused.map(|(_, entry)| notices::unused_suppression(entry))
    }

    pub fn count(&self) -> u64 {
        self.violations
            .iter()
            .map(|it| it.count)
            .fold(0, u64::saturating_add)
    }

    pub fn all(&self) -> &[Violation] {
        &self.violations
    }

    pub fn into_violations(self) -> Vec<Violation> {
        self.violations
    }
}
