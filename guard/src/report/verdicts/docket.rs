//! A guard's violations, one for each check, place and site, so that repeats take no memory.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::blame::identity;
use super::{Review, notices};
use crate::config::Suppressions;
use crate::engine::{Cause, Finding, Judge, StackId};
use crate::{Check, Frame, Notice, Place, Violation};

#[derive(Debug, Default)]
pub(crate) struct Docket {
    violations: Vec<Violation>,
    by_site: FxHashMap<(Check, Place, Vec<Frame>), usize>,
    by_stack: FxHashMap<(Place, StackId), usize>,
    /// The entries of the suppressions file that have excused something.
    excusing: BTreeSet<usize>,
}

impl Docket {
    /// Counts an allocation from a stack that is already on file, which needs no review.
    pub fn count_repeat(&mut self, finding: &Finding) -> bool {
        let Cause::Allocation { first, count } = finding.cause else {
            return false;
        };
        let known = self.by_stack.get(&(finding.place, first.stack)).copied();
        known
            .map(|index| self.repeat(index, count, finding.step.0))
            .is_some()
    }

    /// Files a review, and has the judge, unless its guard has ended, accept the growth that stands.
    /// Returns whether each violation is the first of its site.
    pub fn file(&mut self, review: &Review, judge: Option<&mut Judge>) -> Vec<bool> {
        self.excusing.extend(&review.excusing);
        if let Some(judge) = judge {
            for &(place, step) in &review.grown {
                judge.rebase(place, step);
            }
        }
        let violations = review.violations.iter();
        violations
            .map(|(violation, stack)| self.add(violation, *stack))
            .collect()
    }

    /// A notice for each entry that no review has used.
    pub fn unused(&self, suppressions: &Suppressions) -> impl Iterator<Item = Notice> {
        let entries = suppressions.entries().iter().enumerate();
        let unused = entries.filter(|(index, _)| !self.excusing.contains(index));
        unused.map(|(_, entry)| notices::unused_suppression(entry))
    }

    fn add(&mut self, violation: &Violation, stack: Option<StackId>) -> bool {
        let frames = violation.sites.first().map(|site| identity(&site.frames));
        let frames = frames.into_iter().flatten().cloned().collect();
        let next = self.violations.len();
        let index = *self
            .by_site
            .entry((violation.check, violation.place, frames))
            .or_insert(next);
        if let Some(stack) = stack {
            self.by_stack.insert((violation.place, stack), index);
        }
        if index == next {
            self.violations.push(violation.clone());
        } else {
            self.repeat(index, violation.count, violation.step);
        }
        index == next
    }

    fn repeat(&mut self, index: usize, count: u64, step: u64) {
        let violation = &mut self.violations[index];
        violation.count += count;
        violation.last_step = violation.last_step.max(step);
    }

    pub fn is_empty(&self) -> bool {
        self.violations.is_empty()
    }

    pub fn into_violations(self) -> Vec<Violation> {
        self.violations
    }
}
