//! The options of a guard, as the code gives them.

use std::borrow::Cow;
use std::panic::Location;
use std::path::PathBuf;

use crate::{Guard, Memory, OnViolation, Rule, Size, Spike, Threads, Watch};

/// A bad environment variable or suppressions file. The message names the value and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("gpu-guard: {0}")]
pub struct ConfigError(pub(crate) String);

/// Sets up a [`Guard`]. Its methods are the options of [`steady_state`](crate::steady_state).
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is built"]
pub struct Builder {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) location: &'static Location<'static>,
    pub(crate) rule: Rule,
    pub(crate) warmup: Option<u64>,
    pub(crate) threshold: Size,
    pub(crate) spike: Spike,
    pub(crate) on_violation: OnViolation,
    pub(crate) threads: Threads,
    pub(crate) memory: Option<Vec<Memory>>,
    pub(crate) watch: Watch,
    pub(crate) suppressions: Option<PathBuf>,
}

impl Builder {
    #[track_caller]
    pub(crate) fn new() -> Self {
        Self {
            name: None,
            location: Location::caller(),
            rule: Rule::default(),
            warmup: None,
            threshold: Size::mib(1),
            spike: Spike::default(),
            on_violation: OnViolation::default(),
            threads: Threads::default(),
            memory: None,
            watch: Watch::default(),
            suppressions: None,
        }
    }

    /// The name in reports. The default is the file and line that made the builder.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// What is forbidden after the warm-up. The default is [`Rule::Strict`].
    pub fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    /// The steps that are recorded and not judged. The default is 1, or 0 after a
    /// [`warm_up`](crate::warm_up).
    pub fn warmup(self, steps: u64) -> Self {
        Self {
            warmup: Some(steps),
            ..self
        }
    }

    /// The least size that is large; 0 means 1. The default is 1 MiB. `GPU_GUARD_THRESHOLD`
    /// overrides it.
    pub fn threshold(self, threshold: impl Into<Size>) -> Self {
        Self {
            threshold: threshold.into(),
            ..self
        }
    }

    /// The headroom within a step under [`Rule::NoGrowth`]. The default is the threshold.
    /// It has no effect under [`Rule::Strict`], so the rule can be chosen at run time.
    pub fn spike(self, spike: impl Into<Spike>) -> Self {
        Self {
            spike: spike.into(),
            ..self
        }
    }

    /// What to do with a violation. The default is to panic. `GPU_GUARD` overrides all but
    /// [`OnViolation::Collect`].
    pub fn on_violation(self, on_violation: OnViolation) -> Self {
        Self {
            on_violation,
            ..self
        }
    }

    /// Whose allocations to judge. The default is [`Threads::Auto`].
    pub fn threads(self, threads: Threads) -> Self {
        Self { threads, ..self }
    }

    /// The kinds of memory to judge. The default is all that are watched. With none, the guard
    /// warns that it has nothing to watch.
    pub fn memory(self, kinds: impl IntoIterator<Item = Memory>) -> Self {
        Self {
            memory: Some(kinds.into_iter().collect()),
            ..self
        }
    }

    /// How to watch the CUDA driver. The default is [`Watch::Auto`]. `GPU_GUARD_WATCH` overrides it.
    pub fn watch(self, watch: Watch) -> Self {
        Self { watch, ..self }
    }

    /// A file of exemptions for code that cannot be edited. `GPU_GUARD_SUPPRESSIONS` overrides it.
    pub fn suppressions(self, file: impl Into<PathBuf>) -> Self {
        Self {
            suppressions: Some(file.into()),
            ..self
        }
    }

    /// Starts the guard.
    ///
    /// # Panics
    /// Where [`Self::try_build`] returns an error.
    #[track_caller]
    pub fn build(self) -> Guard {
        match self.try_build() {
            Ok(guard) => guard,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts the guard.
    ///
    /// # Errors
    /// If a `GPU_GUARD` variable or the suppressions file is invalid. With the guard off, neither is
    /// read.
    pub fn try_build(self) -> Result<Guard, ConfigError> {
        crate::scope::Handle::start(self).map(Guard)
    }
}
