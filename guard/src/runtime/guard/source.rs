//! The trait that every source is behind.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::config::{Rules, Settings};
use crate::model::{Place, Size, Source};
use crate::report::Notice;
use crate::runtime::process;

/// Something that a guard watches, as that guard sees it.
///
/// A source that knows of single blocks reports them to the ledger as they come and
/// go. One that only knows a total is polled at the edges of each step.
pub(crate) trait MemorySource: Send + Sync {
    /// What reports call it, if it is in use and sees memory that `rules` judge.
    fn describe(&self, rules: &Rules) -> Option<Source>;

    /// The same for a source that has several parts.
    fn describe_all(&self, rules: &Rules) -> Vec<Source> {
        Vec::from_iter(self.describe(rules))
    }

    /// Finds out whether the program uses it. This is called in a guard's first steps and at its end.
    fn look_for_use(&self) {}

    /// What it cannot see, and the remedy.
    fn limits(&self, _guard: &str) -> Vec<Notice> {
        Vec::new()
    }

    /// Whether it can stop working in mid-run, so that [`Self::has_just_failed`] is to be called.
    fn can_fail(&self) -> bool {
        false
    }

    /// Called before each step is judged, with no lock held. If it says yes, the guard starts a new
    /// warm-up, and asks again what it watches, what its limits are and whether it is polled.
    fn has_just_failed(&self) -> bool {
        false
    }

    /// Starts or stops reporting blocks, if it does that only on demand. No lock is held.
    fn set_window_open(&self, _is_open: bool) {}

    /// Whether the methods below are to be called.
    fn is_polled(&self) -> bool {
        false
    }

    /// A step begins: gives the totals. It must not run the user's code.
    /// `has_company` says whether guards or tasks that the step does not judge run beside it.
    fn restart(&self, _has_company: &dyn Fn() -> bool) -> Vec<Total> {
        Vec::new()
    }

    /// Finishes queued work, so that it lands in the step or the `allow` that asked for it.
    fn flush(&self) {}

    fn read(&self) -> Vec<Total> {
        Vec::new()
    }
}

/// Makes the sources of a guard that starts.
pub(crate) type ForGuard = fn(&Settings) -> Vec<Box<dyn MemorySource>>;

/// Whether a source may run the user's code, which it may not while the thread is going down.
pub(crate) fn may_call_user() -> bool {
    !std::thread::panicking() && !process::is_ending()
}

/// What a counter or a gauge says now.
#[derive(Clone, Copy)]
pub(crate) struct Total {
    pub place: Place,
    pub used: Size,
    /// The most that there has been, or that there has since the program last reset that mark.
    pub high: Option<Size>,
}

/// One guard's sources.
pub(crate) struct Sources {
    pub all: Vec<Box<dyn MemorySource>>,
    are_polled: AtomicBool,
    /// Which of them have panicked under a guard that only warns.
    are_given_up: Vec<AtomicBool>,
    /// The positions of those that can fail.
    fallible: Vec<usize>,
}

impl Sources {
    pub fn new(all: Vec<Box<dyn MemorySource>>) -> Self {
        Self {
            are_polled: all.iter().any(|source| source.is_polled()).into(),
            are_given_up: all.iter().map(|_| AtomicBool::new(false)).collect(),
            fallible: (0..all.len()).filter(|&it| all[it].can_fail()).collect(),
            all,
        }
    }

    #[inline]
    pub fn are_polled(&self) -> bool {
        self.are_polled.load(Relaxed)
    }

    #[inline]
    pub fn has_one_just_failed(&self) -> bool {
        self.fallible
            .iter()
            .any(|&it| self.all[it].has_just_failed())
    }

    pub fn look_for_use(&self) {
        self.all.iter().for_each(|source| source.look_for_use());
        if self.all.iter().any(|source| source.is_polled()) {
            self.are_polled.store(true, Relaxed);
        }
    }

    /// Those that have not been given up.
    pub fn working(&self) -> impl Iterator<Item = (&dyn MemorySource, &AtomicBool)> {
        let all = self.all.iter().map(Box::as_ref).zip(&self.are_given_up);
        all.filter(|(_, is_given_up)| !is_given_up.load(Relaxed))
    }
}
