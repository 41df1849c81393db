//! Changes to a thread's scopes.

use crate::runtime::ledger;
use crate::runtime::process::Key;
use crate::runtime::thread::context::{self, Context, Scope};
use crate::sys::lock::Own;

/// Hands over the blocks that wait under the thread's present scopes, and then lets `work` change those.
#[inline]
pub(crate) fn change<R>(work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    ledger::hand_over();
    context::with(work)
}

/// Keeps a scope on the thread until it is dropped.
pub(crate) struct Entered(Key);

impl Entered {
    pub fn new(scope: impl FnOnce(Key) -> Scope) -> Self {
        let key = Key::new();
        change(|context| context.scopes.push(scope(key)));
        Self(key)
    }

    pub fn leave(&self) -> Option<Scope> {
        change(|context| context.remove(|scope| scope.key() == Some(self.0))).flatten()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        drop(Own::new(self.leave()));
    }
}
