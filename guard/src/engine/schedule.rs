//! Which of a guard's steps are judged.
//!
//! ```text
//!            `warmup` steps ended              and at least two
//!   WarmUp ------------------------> Settling ------------------> Steady
//!   nothing is judged                allocations are judged       every check applies
//!      ^                                                             |
//!      +--------------------------- re-arming -----------------------+
//! ```
//!
//! A step keeps the phase that it began in, so a call that overlaps the warm-up is part of it.

use crate::model::{Place, StepId};

/// A result that the caller holds over first shows in the second step.
const LEAST_BASELINE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    WarmUp,
    Settling,
    Steady,
}

/// The numbers of ended steps at which the warm-up and the baseline are over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub warm_until: u64,
    pub baseline_until: u64,
}

impl Schedule {
    /// A warm-up of `steps`, which starts when `start` steps have ended.
    pub fn new(start: u64, steps: u64) -> Self {
        let warm_until = start.saturating_add(steps);
        Self {
            warm_until,
            baseline_until: warm_until.max(start + LEAST_BASELINE),
        }
    }

    #[inline]
    pub fn phase(self, ended: u64) -> Phase {
        match ended {
            _ if ended < self.warm_until => Phase::WarmUp,
            _ if ended < self.baseline_until => Phase::Settling,
            _ => Phase::Steady,
        }
    }
}

/// The steps that a verdict on the whole run rests on: those after `origin`, up to `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// It is zero unless the user has asked for a warm-up.
    pub(super) origin: u64,
    /// The highest number among the steps that have closed, other than discarded ones.
    pub(super) latest: StepId,
}

impl Span {
    pub fn first_step(self) -> StepId {
        StepId(self.origin.saturating_add(1))
    }

    pub fn last_step(self) -> StepId {
        self.latest
    }

    pub(super) fn steps(self) -> u64 {
        self.latest.0.saturating_sub(self.origin)
    }

    /// A step's number within the span, from 1.
    pub(super) fn position(self, step: StepId) -> Option<u64> {
        (step.0 > self.origin).then(|| step.0 - self.origin)
    }
}

/// The step after which the driver's blocks were last watched anew, under `watch = "adaptive"`. They get
/// a baseline and a span of their own from there.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window(pub Option<StepId>);

impl Window {
    #[inline]
    pub fn span(self, place: Place, span: Span) -> Span {
        let origin = self.of(place).map_or(span.origin, |start| start.0);
        Span { origin, ..span }
    }

    #[inline]
    pub fn phase(self, place: Place, step: StepId, phase: Phase) -> Phase {
        match self.of(place) {
            Some(start) if step.0 <= start.0 + LEAST_BASELINE => phase.min(Phase::Settling),
            _ => phase,
        }
    }

    #[inline]
    fn of(self, place: Place) -> Option<StepId> {
        self.0.filter(|_| place.is_from_driver())
    }
}
