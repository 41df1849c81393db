//! Live guards: which of their sessions an event belongs to, and what the program is then told.
//!
//! Sources report blocks to the [`ledger`], which asks [`thread`] whose they are and puts them in those
//! guards' logs. When a step ends, [`run`] drains its guard's log and acts on the alarms.
//!
//! Locks are taken in this order: the young blocks, the backlog's turn, the list of guards or the trace, a warm-up, and then
//! its successor or any one guard. The backlog's list comes before the tables of blocks. All other
//! locks are leaves.

// A folder uses only those above it.
pub(crate) mod process;

pub(crate) mod guard;

pub(crate) mod thread;

pub(crate) mod ledger;

pub(crate) mod scope;

pub(crate) mod run;
