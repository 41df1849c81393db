//! Whose allocation it is: the open steps that judge the calling thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::context::{self, Context};
use super::core::{Core, GUARDS, REACHING, REACHING_ALL};
use crate::engine::{Block, StepId, Worker};
use crate::report::verdicts::notices;
use crate::{Layer, Memory, NoticeKind, Reach, Threads};

#[derive(Default)]
pub(super) struct Audience {
    /// The thread's own steps, and then those of other threads.
    pub steps: SmallVec<[(Arc<Core>, StepId); 2]>,
    own: usize,
    /// The thread, if it is judged by steps that are not its own.
    visitor: Option<Visitor>,
}

pub(super) struct Visitor {
    pub worker: Worker,
    /// The reason of an `allow` on a thread that has no step of its own.
    pub allowed: Option<Arc<str>>,
}

impl Audience {
    pub fn of_this_thread() -> Self {
        let mut audience = Self::default();
        audience.fill();
        audience
    }

    /// The same in place, for the paths that every allocation takes.
    #[inline]
    pub fn fill(&mut self) {
        // A program that has taken no step needs no context on its threads.
        if super::core::epoch().0 > 0 {
            context::with(|context| self.gather(context));
        }
    }

    #[inline]
    fn gather(&mut self, context: &Context) {
        for (guard, step) in context.steps() {
            self.steps.push((guard.clone(), step));
        }
        self.own = self.steps.len();
        let reaching = if self.own == 0 {
            &REACHING
        } else {
            &REACHING_ALL
        };
        if reaching.load(Relaxed) > 0 || context.parents().next().is_some() {
            self.gather_elsewhere(context);
        }
    }

    #[inline(never)]
    fn gather_elsewhere(&mut self, context: &Context) {
        let adopted = context.parents().next().is_some();
        let mut unclaimed = SmallVec::<[_; 2]>::new();
        for guard in GUARDS
            .lock()
            .iter()
            .filter(|guard| adopted || guard.reaches.load(Relaxed))
        {
            if self.steps.iter().any(|(known, _)| known.id == guard.id) {
                continue;
            }
            let state = guard.state.lock();
            let running = |reach| {
                state
                    .open
                    .iter()
                    .rfind(|open| open.thread.is_some() && open.reach == reach)
            };
            let adopting = state
                .open
                .iter()
                .rfind(|open| context.parents().any(|parent| parent.owns(open)));
            if let Some(open) = adopting.or_else(|| running(Reach::All)) {
                self.steps.push((guard.clone(), open.step));
            } else if let Some(open) = running(Reach::Unguarded) {
                unclaimed.push((guard.clone(), open.step));
            }
        }
        let is_claimed = self.own > 0
            || self
                .steps
                .iter()
                .any(|(guard, _)| guard.settings.threads != Threads::All);
        if !is_claimed {
            self.steps.extend(unclaimed);
        }
        if self.steps.len() > self.own {
            let allowed = context.allowances().next().map(|it| it.reason.clone());
            self.visitor = Some(Visitor {
                worker: context.worker.clone(),
                allowed,
            });
        }
    }

    /// Takes out the steps, innermost first, each with the thread unless the step is its own.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = (Arc<Core>, StepId, Option<&Visitor>)> {
        let Self {
            steps,
            own,
            visitor,
        } = self;
        let visitor = visitor.as_ref();
        std::iter::from_fn(move || {
            let (guard, step) = steps.pop()?;
            Some((guard, step, visitor.filter(|_| steps.len() >= *own)))
        })
    }
}

/// Tells the guards that judge only their own thread of a large device allocation that no step
/// judges. Each keeps one notice, and prints it when its step ends.
#[cold]
pub(super) fn note_unjudged(block: &Block) {
    if (block.place.memory, block.place.layer) != (Memory::Device, Layer::Held) {
        return;
    }
    let is_stray = |context: &Context| {
        !context.has_had_guard
            && context.parents().next().is_none()
            && context.allowances().next().is_none()
    };
    let Some(Some(worker)) =
        context::with(|context| is_stray(context).then(|| context.worker.clone()))
    else {
        return;
    };
    for guard in GUARDS.lock().iter() {
        let (name, rules) = (&guard.settings.name, &guard.settings.rules);
        if guard.settings.threads != Threads::Auto
            || block.size < rules.large(block.place)
            || !rules.judges(Memory::Device)
        {
            continue;
        }
        let state = &mut *guard.state.lock();
        let Some(judge) = &state.judge else { continue };
        let is_judging = state
            .open
            .iter()
            .any(|open| judge.is_judging(open.step) && open.allowed.is_none());
        if is_judging
            && !state
                .notices
                .iter()
                .any(|notice| notice.kind == NoticeKind::UnjudgedThread)
        {
            state
                .notices
                .push(notices::unjudged_thread(name, &worker, block));
        }
    }
}
