//! What a check is told, and what it is asked.

use std::fmt::Debug;

use dyn_clone::DynClone;

use crate::config::Rules;
use crate::engine::alarm::{Cause, Severity};
use crate::engine::schedule::{Phase, Span};
use crate::engine::statistics::{BlockKey, Statistics, StepStatistics};
use crate::model::{Block, Check, Reading, SignedBytes, StepId};

/// One check's state in one place. It is told of every event there, and of the end of every step.
pub(in crate::engine) trait Checker: DynClone + Debug + Send {
    fn check(&self) -> Check;

    fn allocated(&mut self, _event: &Allocated) {}

    fn freed(&mut self, _block: &Block, _key: BlockKey) {}

    /// A step has freed a block from before the guard.
    fn freed_from_before(&mut self, _block: &Block) {}

    /// Adds to `causes` what a step has broken in a place that has blocks. `done` is what the step
    /// did there, if anything.
    fn step_ended(
        &mut self,
        end: &mut StepEnd,
        done: Option<&StepStatistics>,
        causes: &mut Vec<Cause>,
    );

    /// The same in a place that only has a total: the driver's counters, or a gauge.
    fn total_read(&mut self, _end: &mut StepEnd, _reading: &Reading) -> Option<Cause> {
        None
    }

    /// What the run as a whole may have broken. This is asked at each look in mid-run, and at the end.
    fn look_back(
        &self,
        _span: Span,
        _severity: Severity,
        _statistics: &Statistics,
        _rules: &Rules,
    ) -> Option<Cause> {
        None
    }

    /// Its alarm in `step` has been reported, so it is not to be raised again.
    fn reported(&mut self, _step: StepId, _statistics: &mut Statistics) {}

    /// A new warm-up starts.
    fn rearm(&mut self);
}

dyn_clone::clone_trait_object!(Checker);

/// A block that a step has just allocated.
pub(in crate::engine) struct Allocated<'a> {
    pub block: &'a Block,
    pub key: BlockKey,
    pub phase: Phase,
    /// How far the step has now risen.
    pub height: SignedBytes,
    pub rules: &'a Rules,
}

/// A step that has just closed.
pub(in crate::engine) struct StepEnd<'a> {
    pub step: StepId,
    pub phase: Phase,
    /// Whether it ran to its end.
    pub is_whole: bool,
    pub span: Span,
    pub statistics: &'a mut Statistics,
    pub rules: &'a Rules,
}
