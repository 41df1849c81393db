//! What the examples share.

pub mod data;
pub mod gpu;
pub mod math;
pub mod model;

/// The examples print any error and stop.
pub type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;
