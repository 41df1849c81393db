//! The ways into and out of a scope, other than steps and `#[guarded]` calls, which act on guards.

pub(crate) mod adopt;
pub(crate) mod allow;
mod entered;
pub(crate) mod task;

pub(crate) use entered::{Entered, change};
