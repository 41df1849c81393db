//! What all the guards of a process share: its switches, its output and its trace.

pub(crate) mod fork;
pub(crate) mod output;
pub(super) mod recording;
mod state;
pub(crate) mod test_log;

pub(crate) use state::*;
