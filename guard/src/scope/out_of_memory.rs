//! Explains an allocation that fails in a guarded step.

use super::core::Core;
use crate::engine::StepId;
use crate::{Place, Size};

/// Called inside the driver's callback.
pub(crate) fn failed(_place: Place, _size: Size) {}

/// Called when a step closes, with no lock held.
#[inline]
pub(super) fn explain(_guard: &Core, _step: StepId) {}
