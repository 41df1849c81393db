//! The builder of a guard.

use std::borrow::Cow;
use std::fmt::Display;
use std::panic::Location;
use std::path::PathBuf;

use super::{Guard, imp};
use crate::config::{ConfigError, Options};
use crate::model::{Memory, OnViolation, Rule, Size, Spike, Threads, Watch};

/// Sets up a [`Guard`]. Its methods are the options of [`steady_state`](crate::steady_state).
///
/// A size is text such as `"256 KiB"`, a number of bytes or a [`Size`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is built"]
pub struct Builder(pub(super) Options);

impl Guard {
    /// A builder with the default options.
    #[track_caller]
    pub fn builder() -> Builder {
        Builder(Options {
            location: Some(Location::caller()),
            ..Options::default()
        })
    }
}

impl Builder {
    /// The name in reports. The default is the file and line that made the builder.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// What is forbidden after the warm-up. The default is [`Rule::Strict`].
    pub fn rule(mut self, rule: Rule) -> Self {
        self.0.rules.rule = rule;
        self
    }

    /// The steps that are recorded and not judged. The default is 1, or 0 after a
    /// [`warm_up`](crate::warm_up).
    pub fn warmup(mut self, steps: u64) -> Self {
        self.0.rules.warmup = Some(steps);
        self
    }

    /// The least size that is large; 0 means 1. The default is 1 MiB. Under [`Rule::NoLeak`] it is a
    /// site's least gain, and 64 KiB by default. `GPU_GUARD_THRESHOLD` overrides it.
    pub fn threshold(mut self, threshold: impl TryInto<Size, Error: Display>) -> Self {
        self.0.rules.threshold = self.checked("threshold", threshold.try_into());
        self
    }

    /// The headroom within a step under [`Rule::NoGrowth`], or `"off"`. The default is the threshold.
    /// It has no effect under the other rules, so the rule can be chosen at run time.
    pub fn spike(mut self, spike: impl TryInto<Spike, Error: Display>) -> Self {
        self.0.rules.spike = self.checked("spike", spike.try_into()).unwrap_or_default();
        self
    }

    /// Lets [`Rule::NoLeak`] fail in mid-run: at this step and at each doubling of it. Less than 16 means 16.
    /// By default it fails only when the guard ends, and warns of leaks from step 1,024 on.
    pub fn patience(mut self, steps: u64) -> Self {
        self.0.rules.patience = Some(steps);
        self
    }

    /// The most that the guard's blocks may hold at once in one place, such as one GPU. It applies
    /// under every rule, and in the warm-up too. The default is no limit. `GPU_GUARD_PEAK` overrides it.
    pub fn peak(mut self, limit: impl TryInto<Size, Error: Display>) -> Self {
        self.0.rules.peak = self.checked("peak", limit.try_into());
        self
    }

    /// What to do with a violation. The default is to panic. `GPU_GUARD` overrides all but
    /// [`OnViolation::Collect`].
    pub fn on_violation(mut self, on_violation: OnViolation) -> Self {
        self.0.on_violation = on_violation;
        self
    }

    /// Whose allocations to judge. The default is [`Threads::Auto`].
    pub fn threads(mut self, threads: Threads) -> Self {
        self.0.threads = threads;
        self
    }

    /// The kinds of memory to judge. The default is all that are watched. With none, the guard
    /// warns that it has nothing to watch.
    pub fn memory(mut self, kinds: impl IntoIterator<Item = Memory>) -> Self {
        self.0.rules.memory = Some(kinds.into_iter().collect());
        self
    }

    /// How to watch the CUDA driver. The default is [`Watch::Auto`]. `GPU_GUARD_WATCH` overrides it.
    pub fn watch(mut self, watch: Watch) -> Self {
        self.0.watch = watch;
        self
    }

    /// A file of exemptions for code that cannot be edited. `GPU_GUARD_SUPPRESSIONS` overrides it.
    pub fn suppressions(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.suppressions = Some(file.into());
        self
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
    /// If a size, a `GPU_GUARD` variable or the suppressions file is invalid, or [`Watch::Adaptive`]
    /// meets [`Rule::Strict`]. With the guard off, none of this is checked.
    pub fn try_build(self) -> Result<Guard, ConfigError> {
        imp::GuardImpl::start(self.0).map(Guard)
    }

    /// Keeps the first error for [`Self::try_build`].
    fn checked<T>(&mut self, option: &str, value: Result<T, impl Display>) -> Option<T> {
        let invalid = |error| ConfigError(format!("`{option}`: {error}"));
        value
            .map_err(|error| self.0.invalid.get_or_insert(invalid(error)))
            .ok()
    }
}
