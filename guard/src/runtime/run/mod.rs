//! The course of a guard's run: its start, its steps, its verdicts and its end.

mod claims;
pub(crate) mod end;
pub(crate) mod exit;
pub(crate) mod keepers;
pub(crate) mod lifetime;
pub(crate) mod out_of_memory;
mod scanner;
pub(crate) mod start;
pub(crate) mod stats;
pub(crate) mod step;
mod survey;
pub(crate) mod ticker;
pub(crate) mod verdict;
mod waiting;
