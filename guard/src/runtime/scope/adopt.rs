//! Lets a worker's allocations belong to the steps of another thread or task.

use std::sync::Arc;

use super::entered::Entered;
use crate::runtime::process::Key;
use crate::runtime::thread::context::{self, Scope};
use crate::sys::lock::Own;

/// The threads and tasks that a worker works for. It names no guard, so it can be made before the
/// guards that it will serve.
#[derive(Clone, Debug, Default)]
pub(crate) struct Adoption(Own<Arc<Vec<Key>>>);

impl Adoption {
    pub fn current() -> Self {
        let keys = context::with(|context| {
            let mut keys: Vec<Key> = context.tasks().collect();
            // A task's thread goes on to run other tasks, so it counts only if a step encloses the task.
            let mut outside = context
                .scopes
                .iter()
                .take_while(|scope| !matches!(scope, Scope::Task(_)));
            if keys.is_empty() || outside.any(|scope| matches!(scope, Scope::Step(..))) {
                keys.push(context.key);
            }
            keys.extend(context.adopters());
            keys.into()
        });
        Self(Own::new(keys.unwrap_or_default()))
    }

    fn enter(&self) -> Entered {
        Entered::new(|key| Scope::Adopted(key, Arc::clone(&self.0)))
    }

    pub fn adopt<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        work()
    }

    pub fn adopt_thread(&self) {
        let is_it = |scope: &Scope| matches!(scope, Scope::Adopted(_, it) if *it == *self.0);
        let is_adopted = context::with(|context| context.scopes.iter().any(is_it));
        if is_adopted == Some(false) {
            std::mem::forget(self.enter());
        }
    }
}
