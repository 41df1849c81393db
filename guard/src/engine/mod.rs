//! Decides what breaks a rule. It has no I/O, CUDA or threads, and judges live and replayed events alike.
//!
//! Each guard has a [`Judge`]. For every place, that keeps the statistics and the [`checks`] of the
//! guard's rule, which raise [`Alarm`]s when a step ends.

#![forbid(unsafe_code)]

mod adaptive;
mod alarm;
mod checks;
mod criterion;
mod floors;
mod judge;
pub(crate) mod keepers;
mod looks;
mod schedule;
mod stack_usage;
mod statistics;
mod step_finder;
mod step_map;
mod suspect;

pub(crate) use adaptive::AdaptiveWatch;
pub(crate) use alarm::{Alarm, Cause, Severity};
pub(crate) use criterion::{Doubt, Evidence, RECENT_STEPS, Shape, Survivors, Verdict};
pub(crate) use judge::Judge;
pub(crate) use schedule::Span;
pub(crate) use stack_usage::{FirstFew, Footprint, StackUsage};
pub(crate) use statistics::BlockKey;
pub(crate) use step_finder::{Boundary, StepFinder, Work};
pub(crate) use step_map::StepMap;
