//! The one place where the live guard announces its events.
//!
//! Only [`catch_up`], [`flush`], [`violation`], [`refusing`], [`guard_started`], [`guard_ended`] and
//! [`process_ending`] are called with no lock held and outside the global allocator.

use std::sync::Arc;

use super::audience::Audience;
use super::core::Core;
use super::step::Ending;
use crate::engine::{Address, Entry, Finding, GuardId, Reading, StepId};
use crate::{Reach, Report, Violation};

/// `ancestor` is the `#[warm_up]` that the guard carries on from.
pub(super) fn guard_started(_guard: &Core, _ancestor: Option<GuardId>) {}

pub(super) fn rearmed(_guard: &Core) {}

pub(super) fn guard_ended(_guard: &Core, _report: &Report) {}

#[inline]
pub(super) fn step_began(_guard: &Core, _step: StepId, _reach: Reach) {}

#[inline]
pub(super) fn step_closed(_guard: &Core, _step: StepId, _ending: Ending, _readings: &[Reading]) {}

/// A block whose address is still on the books replaces the one that had it.
#[inline]
pub(super) fn allocated(
    _address: Address,
    _entry: &Entry<Arc<Core>>,
    _allowed: &[(GuardId, Arc<str>)],
    _audience: &Audience,
) {
}

/// A block from before the watch has no `address`. After a `realloc`, another thread may have been
/// given the address already.
#[inline]
pub(super) fn freed(_address: Option<Address>, _entry: &Entry<Arc<Core>>, _audience: &Audience) {}

/// The wrapper is about to fail an allocation, unless a suppression excuses it.
pub(super) fn refusing(_guard: &Core, _finding: &Finding) {}

pub(super) fn violation(_guard: &Core, _violation: &Violation) {}

/// A step has ended.
#[inline]
pub(super) fn catch_up() {}

/// Findings have been reviewed, and a panic may follow.
pub(super) fn flush() {}

pub(super) fn process_ending() {}
