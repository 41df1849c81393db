//! A guard's changes of phase, on their way to `tracing` subscribers.
//!
//! A change is noted under the guard's lock, which decides that it happens once, and in what order.
//! It is announced later with no lock held, since a subscriber might call annotated functions.

use std::collections::VecDeque;

use crate::config::Settings;
use crate::runtime::process::output::{self, PhaseChange};
use crate::sys::lock::Lock;

#[derive(Default)]
pub(crate) struct Phases(Lock<Queue>);

#[derive(Default)]
struct Queue {
    /// The changes that are yet to be announced, each with the number of steps that had ended.
    due: VecDeque<(PhaseChange, u64)>,
    is_announcing: bool,
}

impl Phases {
    #[cold]
    pub fn note(&self, change: PhaseChange, steps: u64) {
        self.0.lock().due.push_back((change, steps));
    }

    /// Announces the changes that are due. If another call is doing that, it leaves them to that
    /// call, so that they stay in order and no step waits for another thread's subscriber.
    #[cold]
    pub(super) fn announce(&self, settings: &Settings) {
        let mut queue = self.0.lock();
        if std::mem::replace(&mut queue.is_announcing, true) {
            return;
        }
        while let Some((change, steps)) = queue.due.pop_front() {
            drop(queue);
            output::phase(settings, change, steps);
            queue = self.0.lock();
        }
        queue.is_announcing = false;
    }
}
