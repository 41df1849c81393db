//! A guard's open steps: where each runs, and what it exempts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::samples::Samples;
use crate::engine::StepMap;
use crate::model::{Exemption, Reach, StepId};
use crate::runtime::process::Key;

#[derive(Default)]
pub(crate) struct OpenSteps {
    /// Those that are on a thread now.
    running: StepMap<OpenStep>,
    /// Those of futures that wait for their next poll, and the step of each such task.
    suspended: BTreeMap<StepId, OpenStep>,
    tasks: BTreeMap<Key, StepId>,
    /// The step that began last, and whether any has closed since.
    last_begun: StepId,
    is_draining: bool,
    /// The time since the latest step, if the guard judges that. It has that step's threads.
    pub between: Option<OpenStep>,
    /// Each `allow` that is open in any of them. A thread that works for no step in particular may be
    /// working for that one.
    pub exempting: BTreeMap<Key, Arc<Exemption>>,
}

/// A step that has begun and not ended.
pub(crate) struct OpenStep {
    /// The thread that it is running on; `None` between polls.
    pub thread: Option<Key>,
    pub task: Option<Key>,
    pub reach: Reach,
    /// Whether it is on the main thread, or on that of the process's one test, and in no future.
    pub leads: bool,
    /// The `allow` that is open in it.
    pub allowed: Option<Arc<Exemption>>,
    /// Boxed because few steps have any, and an `OpenStep` is written for every step.
    pub extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(crate) struct Extras {
    /// Its unfinished `allow_async` futures, which cover the workers that they wait for.
    pub awaited: Vec<Arc<Exemption>>,
    pub samples: Samples,
}

impl OpenStep {
    pub fn of_all_threads() -> Self {
        Self {
            thread: None,
            task: None,
            reach: Reach::All,
            leads: false,
            allowed: None,
            extras: None,
        }
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

impl OpenSteps {
    #[inline(always)]
    pub fn open(&mut self, step: StepId, make: impl FnOnce() -> OpenStep) {
        (self.last_begun, self.is_draining) = (step, false);
        self.running.get_or_insert_with(step, make);
    }

    #[inline]
    pub fn get(&mut self, step: StepId) -> Option<&mut OpenStep> {
        if step == StepId::BETWEEN {
            return self.between.as_mut();
        }
        (self.running.get_mut(step)).or_else(|| self.suspended.get_mut(&step))
    }

    /// Closes a step. If `starts_between`, the time after it takes over its threads.
    #[inline(always)]
    pub fn close(&mut self, step: StepId, starts_between: bool) {
        if !self.suspended.is_empty() {
            self.resume(step, None);
        }
        if starts_between && let Some(open) = self.running.get_mut(step) {
            let (allowed, extras) = (open.allowed.take(), None);
            self.between = Some(OpenStep {
                allowed,
                extras,
                ..*open
            });
        }
        self.running.discard(step);
        self.is_draining = true;
    }

    /// Notes that a future's step has come to a thread.
    #[inline(never)]
    pub fn resume(&mut self, step: StepId, thread: Option<Key>) {
        if let Some(open) = self.suspended.remove(&step) {
            open.task.map(|task| self.tasks.remove(&task));
            (self.running).get_or_insert_with(step, || OpenStep { thread, ..open });
        }
    }

    /// Notes that a future's step has left its thread.
    pub fn suspend(&mut self, step: StepId) {
        if let Some(open) = self.running.remove(step) {
            self.tasks.extend(open.task.map(|task| (task, step)));
            (self.suspended).insert(
                step,
                OpenStep {
                    thread: None,
                    ..open
                },
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.len() == 0 && self.suspended.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (StepId, &OpenStep)> {
        let suspended = self.suspended.iter().map(|(&step, open)| (step, open));
        self.running.iter().chain(suspended)
    }

    /// The newest step on a thread that `is_it` picks. With none open, the time between steps stands in.
    fn newest(&self, is_it: impl Fn(&OpenStep) -> bool) -> Option<StepId> {
        let between = self.between.iter().filter(|_| self.is_empty());
        let steps = (self.running.iter()).chain(between.map(|it| (StepId::BETWEEN, it)));
        steps.filter(|(_, it)| is_it(it)).map(|it| it.0).max()
    }

    /// The step that would be the oldest if steps closed in the order in which they began. Any that is older has
    /// been overtaken.
    fn next_in_line(&self) -> StepId {
        let open = self.running.len() + self.suspended.len();
        StepId((self.last_begun.0 + 1).saturating_sub(open as u64))
    }

    /// The step that judges other threads to this extent now.
    ///
    /// It is the newest, and one that is being polled comes first. But no step may go on taking the workers' blocks
    /// while others end, since a leak would then look like one gain. So a poll that has been overtaken does not come
    /// first. And from a close until the next step begins, `no_leak` takes the oldest step that has not been
    /// overtaken, or else the time between steps.
    pub fn reaching(&self, reach: Reach) -> Option<StepId> {
        let suspended = self
            .suspended
            .last_key_value()
            .filter(|it| it.1.reach == reach);
        let (polled, next) = (self.newest(|it| it.reach == reach), self.next_in_line());
        let newest = polled.max(suspended.map(|it| *it.0))?;
        if !self.is_draining || self.between.is_none() {
            return polled.filter(|&it| it >= next).or(Some(newest));
        }
        let waiting = self.suspended.range(next..).map(|(&step, it)| (step, it));
        let steps = self.running.iter().chain(waiting.take(1));
        let in_line = steps.filter(|(step, it)| *step >= next && it.reach == reach);
        in_line.map(|it| it.0).min().or(Some(StepId::BETWEEN))
    }

    /// The newest step of any of these threads and tasks. A task's counts between polls too: that is
    /// when it waits for its workers.
    pub fn owned_by(&self, owners: &[Key]) -> Option<StepId> {
        let is_owned = |it: &OpenStep| {
            it.thread
                .iter()
                .chain(&it.task)
                .any(|it| owners.contains(it))
        };
        let suspended = owners.iter().filter_map(|it| self.tasks.get(it).copied());
        suspended.chain(self.newest(is_owned)).max()
    }
}
