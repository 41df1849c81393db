//! One guard's life: it starts, takes steps and finishes. [`Event`]s go in, and a report comes out.
//!
//! A live guard and a replayed one are the same [`Session`]. They differ in how they share it, which
//! [`SessionHandle`] hides.

mod allowances;
mod causes;
mod cell;
mod event;
mod live_block;
mod review;
mod state;
#[cfg(test)]
mod tests;
mod violations;
mod warnings;

#[cfg(test)]
pub(crate) use cell::MOST_EVENTS;
pub(crate) use cell::{Claim, SessionCell, SessionHandle};
pub(crate) use event::Event;
pub(crate) use live_block::LiveBlock;
pub(crate) use review::{Lookups, Moment, Repeats, leaks_so_far, review};
pub(crate) use state::{Audience, Session};
