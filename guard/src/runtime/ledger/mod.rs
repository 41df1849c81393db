//! The live blocks by address, and the way from a source's report to the logs of the guards concerned.

pub(crate) mod backlog;
pub(crate) mod blocks;
pub(super) mod budget;
mod counting;
mod credit;
pub(crate) mod events;
mod freeing;
pub(crate) mod pause;
pub(super) mod scan;
mod shards;
mod turn;
pub(crate) mod unjudged;
pub(crate) mod young;

/// Tells the guards of the blocks that wait. Call it before anything changes whose a thread's allocations are.
#[inline]
pub(crate) fn hand_over() {
    backlog::close();
    young::hand_over();
}
