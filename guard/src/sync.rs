//! Keeps the guard from watching itself.
//!
//! The guard runs inside the global allocator and allocates there. Each of its locks therefore
//! blinds the thread that holds it, so that no source can re-enter and take the lock again.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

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
        SIGHT.set(before.max(self));
        Limited(before, PhantomData)
    }
}

pub(crate) struct Limited(Sight, PhantomData<*const ()>);

impl Drop for Limited {
    #[inline]
    fn drop(&mut self) {
        SIGHT.set(self.0);
    }
}

/// A mutex that blinds its holder and ignores poison. No foreign code runs under one.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(Mutex<T>);

pub(crate) struct Locked<'a, T> {
    value: MutexGuard<'a, T>,
    _blind: Limited,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        let _blind = Sight::Nothing.limit();
        Locked {
            value: self.0.lock().unwrap_or_else(PoisonError::into_inner),
            _blind,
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
