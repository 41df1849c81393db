//! The twin of `live.rs` with the guard off: everything just runs the user's code.

use crate::config::{ConfigError, Options};
use crate::model::Size;
use crate::report::{Report, Stats};

pub(crate) struct GuardImpl;

impl GuardImpl {
    #[inline]
    pub fn start(_options: Options) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    pub fn step<R>(&self, work: impl FnOnce() -> R) -> R {
        work()
    }

    pub async fn step_async<F: Future>(&self, work: F) -> F::Output {
        work.await
    }

    #[inline]
    pub fn boundary(&mut self) {}

    #[inline]
    pub fn rearm(&self) {}

    pub fn stats(&self) -> Stats {
        Stats::default()
    }

    pub fn finish(self) -> Report {
        Report::default()
    }
}

pub(crate) fn allow<R>(_reason: &str, work: impl FnOnce() -> R) -> R {
    work()
}

pub(crate) fn allow_up_to<R>(
    _reason: &str,
    _size: impl TryInto<Size>,
    work: impl FnOnce() -> R,
) -> R {
    work()
}

pub(crate) async fn allow_async<F: Future>(_reason: &str, work: F) -> F::Output {
    work.await
}

pub(crate) fn collect<R>(work: impl FnOnce() -> R) -> (R, Vec<Report>) {
    (work(), Vec::new())
}

pub(crate) fn stats() -> Vec<Stats> {
    Vec::new()
}

#[derive(Clone, Debug)]
pub(crate) struct Adoption;

impl Adoption {
    #[inline]
    pub fn current() -> Self {
        Self
    }

    pub fn adopt<R>(&self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline]
    pub fn adopt_thread(&self) {}
}

/// Keeps the closure, so that what it owns lives as long as with the guard on.
pub(crate) struct HookImpl {
    _closure: Box<dyn Send + Sync>,
}

impl HookImpl {
    pub fn gauge(_name: &str, read: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self {
            _closure: Box::new(read),
        }
    }

    pub fn flush(flush: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            _closure: Box::new(flush),
        }
    }
}
