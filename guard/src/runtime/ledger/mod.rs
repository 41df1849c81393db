//! The live blocks by address, and the way from a source's report to the logs of the guards concerned.

pub(crate) mod blocks;
pub(super) mod budget;
pub(crate) mod events;
pub(crate) mod pause;
pub(super) mod scan;
mod shards;
pub(crate) mod unjudged;
pub(crate) mod young;
