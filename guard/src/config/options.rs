//! The options of a guard, as the code gives them.

use std::borrow::Cow;
use std::panic::Location;
use std::path::PathBuf;

use super::Rules;
use crate::model::{OnViolation, Threads, Watch};

/// A bad size, environment variable or suppressions file. The message names the value and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("gpu-guard: {0}")]
pub struct ConfigError(pub(crate) String);

/// Panics with a text, from the position of the attribute that declared it.
pub(crate) type PanicHere = fn(String) -> !;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub name: Option<Cow<'static, str>>,
    /// Where the builder was made, which names a guard that has no name.
    pub location: Option<&'static Location<'static>>,
    pub panic: Option<PanicHere>,
    pub rules: Rules,
    pub on_violation: OnViolation,
    pub threads: Threads,
    pub watch: Watch,
    pub suppressions: Option<PathBuf>,
    /// The first size that the builder could not parse.
    pub invalid: Option<ConfigError>,
}
