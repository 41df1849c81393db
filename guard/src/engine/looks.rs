//! When the leak check looks at a run that is still going on.

use super::alarm::Severity;
use super::criterion::{LEAST_STEPS, RECENT_STEPS};
use crate::config::Rules;
use crate::model::Check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Look {
    /// At `patience` and each doubling of it.
    Doubling,
    /// Between doublings that are far apart. It is for late leaks, so it passes over a place that has not gained.
    Interim,
}

impl Look {
    /// In mid-run nothing can tell a leak from a cache that is filling, but a user who wrote a `patience` can.
    pub fn severity(self, rules: &Rules) -> Severity {
        match (self, rules.patience) {
            (Self::Doubling, Some(_)) => Severity::Violation,
            _ => Severity::Warning,
        }
    }
}

/// How long the span is to be at the next look, and at the next doubling.
#[derive(Clone, Copy, Debug)]
pub(super) struct Looks {
    next: u64,
    next_doubling: u64,
}

impl Looks {
    pub fn new(rules: &Rules) -> Self {
        let first = match rules.applies(Check::Leak) {
            true => rules.patience().max(LEAST_STEPS),
            false => u64::MAX,
        };
        Self {
            next: first,
            next_doubling: first,
        }
    }

    /// The look that is due now that the span has this many steps.
    #[inline]
    pub fn take_due(&mut self, steps: u64) -> Option<Look> {
        (steps >= self.next).then(|| self.advance(steps))
    }

    #[cold]
    fn advance(&mut self, steps: u64) -> Look {
        let mut look = Look::Interim;
        while self.next_doubling <= steps {
            self.next_doubling = self.next_doubling.saturating_mul(2);
            look = Look::Doubling;
        }
        self.next = self.next_doubling.min(steps.saturating_add(RECENT_STEPS));
        look
    }
}
