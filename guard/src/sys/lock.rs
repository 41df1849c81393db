//! Keeps the guard from watching itself.
//!
//! The guard runs inside the global allocator and allocates there. Each of its locks therefore
//! turns tracking off on the thread that holds it, so that no source can re-enter and take the lock again.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Which of a thread's calls the sources report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tracking {
    All,
    /// For the program's code that runs on the guard's behalf, such as a gauge. Only its frees are reported.
    Foreign,
    /// The same for the guard's own code, whose small blocks are not the program's.
    FreesOnly,
    Off,
}

thread_local! {
    static TRACKING: Cell<Tracking> = const { Cell::new(Tracking::All) };
}

impl Tracking {
    #[inline]
    pub fn current() -> Self {
        TRACKING.get()
    }

    /// Limits the sources to at most this until the result is dropped.
    #[inline]
    pub fn limit(self) -> TrackingLimit {
        let before = TRACKING.get();
        TRACKING.replace(before.max(self));
        TrackingLimit(before, PhantomData)
    }
}

pub(crate) struct TrackingLimit(Tracking, PhantomData<*const ()>);

impl Drop for TrackingLimit {
    #[inline]
    fn drop(&mut self) {
        TRACKING.replace(self.0);
    }
}

/// A value that the guard has allocated for itself, and that is dropped where the program is tracked. Its
/// small blocks must not come off the program's sum.
#[derive(Clone, Debug, Default)]
pub(crate) struct Own<T>(ManuallyDrop<T>);

impl<T> Own<T> {
    #[inline]
    pub const fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Drop for Own<T> {
    #[inline]
    fn drop(&mut self) {
        let _untracked = Tracking::FreesOnly.limit();
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}

impl<T> Deref for Own<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Own<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A mutex that turns tracking off for its holder and has no poison. No foreign code runs under one.
///
/// It is taken several times for each allocation and is almost never contended, so it is a spin
/// lock: releasing one is a plain store, which halves the cost. A waiter soon sleeps instead.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(SpinMutex<T>);

pub(crate) struct Locked<'a, T> {
    value: SpinMutexGuard<'a, T>,
    _untracked: TrackingLimit,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        let _untracked = Tracking::Off.limit();
        Locked {
            value: self.0.try_lock().unwrap_or_else(|| self.wait()),
            _untracked,
        }
    }

    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        let mut attempts = 0u32;
        loop {
            if let Some(value) = (!self.0.is_locked()).then(|| self.0.try_lock()).flatten() {
                return value;
            }
            attempts = attempts.saturating_add(1);
            match attempts {
                ..64 => std::hint::spin_loop(),
                64..128 => std::thread::yield_now(),
                // Yielding does not let a holder of lower priority run.
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
