//! The live guard: steps, threads, tasks and `allow`. `inert/scope.rs` is its twin for the guard off.
//!
//! Each thread keeps a stack of what is open on it ([`context`]). Sources report to [`events`], which
//! finds the steps that an allocation belongs to ([`audience`]) and tells their guards ([`core`]), at
//! once or in a batch ([`backlog`]).
//!
//! Locks are taken in the order: the backlog, the journal or the list of guards; a warm-up; its heir or
//! any one guard. All other locks are leaves.

pub(crate) mod admit;
mod adopt;
mod allow;
pub(crate) mod attributes;
mod audience;
mod backlog;
mod books;
mod context;
mod core;
mod emit;
pub(crate) mod events;
mod handle;
mod isolate;
mod journal;
mod meters;
pub(crate) mod out_of_memory;
mod run;
mod step;
mod task;
mod verdict;

pub(crate) use adopt::Parent;
pub(crate) use allow::{allow, allow_async};
pub(crate) use handle::Handle;
pub(crate) use meters::HookHandle;
pub(crate) use run::collect;
