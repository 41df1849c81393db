//! What all the guards of a process share: its switches, its output, its trace and its ways to end.

pub(crate) mod fork;
pub(crate) mod harness;
pub(crate) mod output;
pub(super) mod recording;
pub(crate) mod remainders;
#[cfg(unix)]
pub(super) mod signals;
mod state;
pub(super) mod status;
pub(crate) mod test_log;

pub(crate) use state::*;
