//! Live guards: which of their sessions an event belongs to, and what the program is then told.
//!
//! Each thread keeps a stack of the scopes that are open on it ([`context`]). Sources report to
//! [`events`], which finds the steps that an allocation belongs to ([`attribution`]) and tells their
//! guards ([`guard`]), at once or in a [`batch`]. When a step ends, [`verdict`] acts on its alarms.
//!
//! Locks are taken in this order: the young blocks, the list of guards, the batch or the trace, a warm-up, and then its
//! successor or any one guard. All other locks are leaves.

pub(crate) mod adopt;
pub(crate) mod allow;
mod attribution;
pub(crate) mod batch;
pub(crate) mod context;
pub(crate) mod events;
pub(crate) mod fork;
pub(crate) mod guard;
mod keepers;
pub(crate) mod lifetime;
mod live_blocks;
pub(crate) mod out_of_memory;
pub(crate) mod output;
pub(crate) mod pause;
mod phases;
mod polling;
pub(crate) mod process;
mod recording;
mod scan;
pub(crate) mod source;
pub(crate) mod stats;
pub(crate) mod step;
pub(crate) mod task;
pub(crate) mod verdict;
pub(crate) mod young;
