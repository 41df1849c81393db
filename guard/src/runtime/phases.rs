//! A guard's changes of phase, on their way to `tracing` subscribers.
//!
//! A change is noted under the guard's lock, which decides that it happens once, and in what order.
//! It is announced later with no lock held, since a subscriber might call annotated functions.

use std::collections::VecDeque;

use super::guard::LiveGuard;
use super::output::{self, PhaseChange};

#[derive(Default)]
pub(super) struct Phases {
    /// The changes that are yet to be announced, each with the number of steps that had ended.
    due: VecDeque<(PhaseChange, u64)>,
    is_announcing: bool,
}

impl Phases {
    #[cold]
    pub fn note(&mut self, change: PhaseChange, steps: u64) {
        self.due.push_back((change, steps));
    }
}

impl LiveGuard {
    /// Announces the changes that are due. If another call is doing that, it leaves them to that
    /// call, so that they stay in order and no step waits for another thread's subscriber.
    #[cold]
    pub fn announce(&self) {
        let mut state = self.lock();
        if std::mem::replace(&mut state.phases.is_announcing, true) {
            return;
        }
        while let Some((change, steps)) = state.phases.due.pop_front() {
            drop(state);
            output::phase(&self.settings, change, steps);
            state = self.lock();
        }
        state.phases.is_announcing = false;
    }
}
