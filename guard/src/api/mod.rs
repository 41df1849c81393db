//! The guard's public functions and handles. They are the same with the guard on or off.

#[cfg(feature = "enabled")]
#[allow(missing_docs, reason = "its public items are for the attributes alone")]
pub(crate) mod attributes;
mod builder;
#[allow(missing_docs, reason = "its public items are for the attributes alone")]
pub mod constants;
mod heap;
#[cfg(not(feature = "enabled"))]
mod inert;
#[cfg(feature = "enabled")]
mod live;
#[cfg(all(test, feature = "enabled"))]
mod log_tests;
#[cfg(feature = "enabled")]
#[allow(missing_docs, reason = "its public items are for the attributes alone")]
mod test_process;
mod tracker;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

pub use builder::Builder;
pub use heap::Heap;
#[cfg(not(feature = "enabled"))]
use inert as imp;
#[cfg(feature = "enabled")]
use live as imp;
pub use tracker::Tracker;

use crate::model::Size;
use crate::report::{Report, Stats};

/// Judges the steps of one loop. The attributes are sugar over it.
///
/// ```
/// use gpu_guard::{Guard, OnViolation, Rule};
///
/// let guard = Guard::builder().rule(Rule::NoGrowth).on_violation(OnViolation::Collect).build();
/// for _ in 0..10 {
///     guard.step(|| { /* forward, backward, update */ });
/// }
/// assert!(guard.finish().violations.is_empty());
/// ```
///
/// Dropping it ends it as [`Self::finish`] does; collected violations are then printed.
#[must_use = "a guard judges only the steps that it is given"]
pub struct Guard(imp::GuardImpl);

impl Guard {
    /// Runs one step, and judges it.
    ///
    /// # Panics
    /// On a violation, unless the guard warns or collects.
    #[inline]
    #[track_caller]
    pub fn step<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.step(work)
    }

    /// Runs a future as one step, which is open only while it is polled. Steps may overlap.
    ///
    /// # Panics
    /// On a violation, unless the guard warns or collects.
    #[inline]
    pub fn step_async<F: Future>(&self, work: F) -> impl Future<Output = F::Output> {
        self.0.step_async(work)
    }

    /// Ends the step that the last boundary began, and begins the next: for a loop that a framework
    /// owns, from its per-step callback. Call it from one thread. What follows the last boundary is
    /// no step.
    ///
    /// # Panics
    /// On a violation, unless the guard warns or collects.
    #[inline]
    #[track_caller]
    pub fn boundary(&mut self) {
        self.0.boundary();
    }

    /// Starts a new warm-up with the next step, as after a change of batch size. A step that is open
    /// is not judged either. It does not affect `no_leak`, which has no baseline.
    #[inline]
    pub fn rearm(&self) {
        self.0.rearm();
    }

    /// Its statistics now. See [`stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Ends the guard and returns what it saw.
    ///
    /// # Panics
    /// On a leak under [`Rule::NoLeak`](crate::Rule::NoLeak), unless the guard warns or collects.
    #[track_caller]
    pub fn finish(self) -> Report {
        self.0.finish()
    }
}

/// Runs `work` unjudged. Its allocations enter no statistic of the steps that are open, nor do their
/// later frees; the report counts them by `reason`. A guard that starts inside still judges
/// its own steps.
///
/// ```
/// # fn save() -> std::io::Result<()> { Ok(()) }
/// gpu_guard::allow("checkpoint", || save())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline]
pub fn allow<R>(reason: &str, work: impl FnOnce() -> R) -> R {
    imp::allow(reason, work)
}

/// [`allow`] for growth that has a bound, such as a cache or a replay buffer.
///
/// The blocks that `work` allocates are exempt while the live ones of this `reason` stay within `size`,
/// on each device. Further ones are judged like any others, so a cache that has lost its bound is
/// still caught. The size is text, a number of bytes or a [`Size`].
///
/// ```
/// # let mut buffer = Vec::new();
/// gpu_guard::allow_up_to("replay buffer", "2 GiB", || buffer.push(vec![0.0f32; 4096]));
/// ```
///
/// # Panics
/// If the guard is on and the text is not a size.
#[inline]
#[track_caller]
pub fn allow_up_to<R>(
    reason: &str,
    size: impl TryInto<Size, Error: fmt::Display>,
    work: impl FnOnce() -> R,
) -> R {
    imp::allow_up_to(reason, size, work)
}

/// [`allow`] for a future. It is open while the future is polled, and for adopted workers until the
/// future ends.
pub async fn allow_async<F: Future>(reason: &str, work: F) -> F::Output {
    imp::allow_async(reason, work).await
}

/// Runs `work` as a [`guarded`](crate::guarded) call, and returns the reports of the guards that end
/// on this thread meanwhile. This is how to read the report of an attribute.
///
/// ```
/// #[gpu_guard::steady_state(on_violation = "collect")]
/// fn step() {}
///
/// let ((), reports) = gpu_guard::collect(|| (0..10).for_each(|_| step()));
/// assert!(reports.iter().all(|report| report.violations.is_empty()));
/// ```
#[inline]
pub fn collect<R>(work: impl FnOnce() -> R) -> (R, Vec<Report>) {
    imp::collect(work)
}

/// The statistics of every guard that is running in this process, oldest first. Call it from any thread.
///
/// Under `no_leak` it judges the run so far, so the first call has to read debug information.
///
/// ```
/// for guard in gpu_guard::stats() {
///     println!("{}: {} leak in a step", guard.name, guard.leak_per_step);
/// }
/// ```
pub fn stats() -> Vec<Stats> {
    imp::stats()
}

/// Makes workers' allocations belong to the steps of the thread or task that it was made on,
/// whichever those are at the time.
///
/// ```
/// let adopter = gpu_guard::Adopter::current();
/// std::thread::spawn(move || adopter.adopt(|| { /* load a batch */ })).join().unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Adopter(imp::Adoption);

impl Adopter {
    /// An adopter for the calling thread, or for the calling task inside an annotated future.
    #[inline]
    pub fn current() -> Self {
        Self(imp::Adoption::current())
    }

    /// Runs `work` with the calling thread adopted.
    #[inline]
    pub fn adopt<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.adopt(work)
    }

    /// Adopts the calling thread for the rest of its life, as from rayon's `start_handler`.
    #[inline]
    pub fn adopt_thread(&self) {
        self.0.adopt_thread();
    }
}

/// A [`gauge`] or a [`flush`]. It applies to the guards that start on its thread while it lives. If that
/// thread has no guard, a gauge also applies to those of threads that have none of their own.
#[must_use = "it stops applying when it is dropped"]
pub struct Hook {
    _imp: imp::HookImpl,
}

/// Shows guards the bytes in use inside a framework's own pool, where the driver sees a leak only
/// once the pool is full. It is read at each step's end and judged for growth, as device memory.
pub fn gauge(name: &str, bytes_in_use: impl Fn() -> u64 + Send + Sync + 'static) -> Hook {
    Hook {
        _imp: imp::HookImpl::gauge(name, bytes_in_use),
    }
}

/// Has guards call `flush` before a step ends and on both sides of an [`allow`], so that work which
/// a framework has queued lands where it was asked for.
pub fn flush(flush: impl Fn() + Send + Sync + 'static) -> Hook {
    Hook {
        _imp: imp::HookImpl::flush(flush),
    }
}

/// Keeps the traits of a handle the same with the guard on or off. A panic leaves each consistent.
macro_rules! opaque {
    ($($handle:ident),*) => {$(
        impl UnwindSafe for $handle {}
        impl RefUnwindSafe for $handle {}

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($handle)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque!(Guard, Hook);
