//! Options: from the code, then the environment.

#[cfg(feature = "enabled")]
pub(crate) mod environment;
#[cfg(feature = "enabled")]
mod frame_pattern;
#[cfg(feature = "enabled")]
pub(crate) mod keepers;
mod options;
mod rules;
#[cfg(feature = "enabled")]
mod settings;
#[cfg(feature = "enabled")]
pub(crate) mod suppressions;
#[cfg(feature = "enabled")]
mod variables;

pub use options::ConfigError;
#[cfg(feature = "enabled")]
pub(crate) use options::PanicHere;
pub(crate) use {options::Options, rules::Rules};
#[cfg(feature = "enabled")]
pub(crate) use {settings::Settings, suppressions::Suppressions};
