//! Options: from the builder, then the environment.

mod builder;
#[cfg(feature = "enabled")]
pub(crate) mod environment;
#[cfg(feature = "enabled")]
mod settings;
#[cfg(feature = "enabled")]
mod suppressions;

pub use builder::{Builder, ConfigError};
#[cfg(feature = "enabled")]
pub(crate) use {settings::Settings, suppressions::Suppressions};
