//! Keeps a pool alive for its handles and its blocks.
//!
//! This is an `Arc` whose count lives under the pool's lock. A hit takes that lock anyway, and an
//! `Arc`'s own atomic operations would be as many again.

use std::ops::Deref;
use std::ptr::NonNull;

use super::{Shared, State};
use crate::alloc::Backend;

/// One of the `claims` in a pool's state. The pool leaks unless each is passed to `release`.
pub struct Claim<B: Backend>(NonNull<Shared<B>>);

// SAFETY: it gives only shared access to `Shared`, which is `Send` and `Sync`.
unsafe impl<B: Backend> Send for Claim<B> {}
// SAFETY: as above.
unsafe impl<B: Backend> Sync for Claim<B> {}

impl<B: Backend> Claim<B> {
    fn first(mut shared: Shared<B>) -> Self {
        shared.state.get_mut().claims = 1;
        Self(NonNull::from(Box::leak(Box::new(shared))))
    }

    /// Runs `work` under the lock, and makes another claim if it gives a value.
    #[inline(always)]
    pub(super) fn and_another<R>(
        &self,
        work: impl FnOnce(&mut State<B>) -> Option<R>,
    ) -> Option<(R, Self)> {
        let mut state = self.state.lock();
        let value = work(&mut state)?;
        state.claims += 1;
        Some((value, Self(self.0)))
    }

    /// Runs `work` under the lock, and drops the pool if this was its last claim.
    #[inline(always)]
    pub(super) fn release(self, work: impl FnOnce(&mut State<B>)) {
        let mut state = self.state.lock();
        work(&mut state);
        state.claims -= 1;
        let was_last = state.claims == 0;
        // Unlocking is one store. Another thread may drop the pool as soon as it lands.
        drop(state);
        if was_last {
            self.drop_pool();
        }
    }

    #[cold]
    fn drop_pool(self) {
        // SAFETY: `first` leaked the box, and every other claim has been released under the lock.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<B: Backend> Deref for Claim<B> {
    type Target = Shared<B>;

    #[inline(always)]
    fn deref(&self) -> &Shared<B> {
        // SAFETY: the pool lives until this claim, among others, is released.
        unsafe { self.0.as_ref() }
    }
}

/// The claim that a pool's handles share.
pub(super) struct Handle<B: Backend>(Claim<B>);

impl<B: Backend> Handle<B> {
    pub fn new(shared: Shared<B>) -> Self {
        Self(Claim::first(shared))
    }
}

impl<B: Backend> Deref for Handle<B> {
    type Target = Claim<B>;

    #[inline(always)]
    fn deref(&self) -> &Claim<B> {
        &self.0
    }
}

impl<B: Backend> Drop for Handle<B> {
    fn drop(&mut self) {
        // This stands for `self.0`, which is not used again.
        Claim(self.0.0).release(|_| ());
    }
}
