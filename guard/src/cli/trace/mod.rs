//! What can be made of trace files.
//!
//! ```text
//! file -> reader -> replay -> process  -> merge
//!                          -> workers  -> process
//!                          -> timeline -> page
//!                          -> snapshot -> pickle
//! ```

pub(super) mod merge;
pub(super) mod page;
mod pickle;
pub(super) mod process;
pub(super) mod reader;
pub(super) mod replay;
pub(super) mod snapshot;
pub(super) mod symbols;
mod timeline;
pub(super) mod workers;
