//! What a guard tells its user.
//!
//! The types and their text exist with the guard on or off. [`verdicts`] turns the engine's findings
//! into them, for a live guard and for a replay alike.

#[cfg(feature = "enabled")]
pub(crate) mod shortage;
mod summary;
pub(crate) mod text;
#[cfg(feature = "enabled")]
pub(crate) mod verdicts;
mod violation;
mod warm_up;

pub use summary::{Allowed, Notice, NoticeKind, Reach, Report, Source, Usage};
pub use violation::{Check, Frame, Site, Violation};
pub(crate) use warm_up::Demand;
pub use warm_up::WarmUp;
