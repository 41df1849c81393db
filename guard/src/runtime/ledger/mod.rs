//! The live blocks by address, and the way from a source's report to the logs of the guards concerned.

pub(crate) mod blocks;
pub(crate) mod events;
pub(crate) mod pause;
pub(super) mod scan;
pub(crate) mod young;
