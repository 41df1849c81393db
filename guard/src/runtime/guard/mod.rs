//! What one live guard consists of, and the list of them all. Nothing here knows what thread it is on.

pub(crate) mod list;
mod live;
mod phases;
pub(super) mod polling;
pub(super) mod recent;
pub(super) mod samples;
mod sampling;
pub(super) mod scans;
pub(crate) mod source;
pub(super) mod steps;
pub(crate) mod unmarked;

pub(crate) use live::LiveGuard;
pub(super) use live::{Deferred, FoundSteps, State, Waiting};
