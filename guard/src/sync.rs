//! Keeps the guard from watching itself.
//!
//! The guard runs inside the global allocator and allocates there. Each of its locks therefore
//! blinds the thread that holds it, so that no source can re-enter and take the lock again.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// What the sources see of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sight {
    Everything,
    /// For foreign code that runs on the guard's behalf, and may free blocks that are on the books.
    FreesOnly,
    Nothing,
}

thread_local! {
    static SIGHT: Cell<Sight> = const { Cell::new(Sight::Everything) };
}

impl Sight {
    #[inline]
    pub fn current() -> Self {
        SIGHT.get()
    }

    /// Limits the sources to at most this until the result is dropped.
    #[inline]
    pub fn limit(self) -> Limited {
        let before = SIGHT.get();
        SIGHT.replace(before.max(self));
        Limited(before, PhantomData)
    }
}

pub(crate) struct Limited(Sight, PhantomData<*const ()>);

impl Drop for Limited {
    #[inline]
    fn drop(&mut self) {
        SIGHT.replace(self.0);
    }
}

/// A mutex that blinds its holder and has no poison. No foreign code runs under one.
///
/// It is taken several times for each allocation and is almost never contended, so it is a spin
/// lock: releasing one is a plain store, which halves the cost. A waiter soon sleeps instead.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(SpinMutex<T>);

pub(crate) struct Locked<'a, T> {
    value: SpinMutexGuard<'a, T>,
    _blind: Limited,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        let _blind = Sight::Nothing.limit();
        Locked {
            value: self.0.try_lock().unwrap_or_else(|| self.wait()),
            _blind,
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
