//! What a guard tells its user.
//!
//! The types and their [`text`] exist with the guard on or off. [`blame`] finds the sites behind an
//! alarm, and [`explain`] puts both into words.

#[cfg(feature = "enabled")]
pub(crate) mod blame;
#[cfg(feature = "enabled")]
mod carrier;
#[cfg(feature = "enabled")]
pub(crate) mod explain;
#[cfg(feature = "enabled")]
pub(crate) mod keepers;
#[cfg(feature = "enabled")]
pub(crate) mod notices;
#[cfg(feature = "enabled")]
pub(crate) mod out_of_memory;
#[cfg(feature = "enabled")]
pub(crate) mod profile;
#[cfg(feature = "enabled")]
pub(crate) mod sites;
mod summary;
pub(crate) mod text;
mod violation;

pub use summary::{Notice, NoticeKind, Report, Stats};
#[cfg(feature = "enabled")]
pub(crate) use violation::ViolationKey;
pub use violation::{Leak, Site, Violation};
