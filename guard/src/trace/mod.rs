//! Writes trace files: a guard's events on disk.
//!
//! The recorder turns events into the records of [`format`], and the [`writer`] puts them in order.
//! Only the command line reads them.

pub(crate) mod format;
mod header;
mod recorder;
pub(crate) mod words;
pub(crate) mod writer;
