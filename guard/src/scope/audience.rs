//! Whose allocation it is: the open steps that judge the calling thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::context::{self, Context, Frame};
use super::core::{Core, GUARDS, REACHING, REACHING_ALL};
use crate::engine::{Block, StepId, Worker};
use crate::report::verdicts::notices;
use crate::{Layer, Memory, NoticeKind, Reach, Threads};

#[derive(Clone, Copy, Default)]
pub(super) struct Audience<'a> {
    /// These hold the thread's own steps.
    frames: &'a [Frame],
    visitor: Option<&'a Visitor>,
}

/// A thread that is judged by steps that are not its own.
pub(super) struct Visitor {
    steps: SmallVec<[(Arc<Core>, StepId); 2]>,
    pub worker: Worker,
    /// The reason of an `allow` on a thread that has no step of its own.
    pub allowed: Option<Arc<str>>,
}

/// Runs `work` with the calling thread's audience. Call it with the sources blinded.
#[inline]
pub(super) fn with<R>(mut work: impl FnMut(Audience) -> R) -> R {
    let result = context::read(|context| {
        let visitor = may_visit(context).then(|| Visitor::of(context)).flatten();
        work(Audience {
            frames: &context.frames,
            visitor: visitor.as_deref(),
        })
    });
    result.unwrap_or_else(|| work(Audience::default()))
}

/// Runs `work` if one step of the thread's own is all its audience. Call it with the sources blinded.
#[inline]
pub(super) fn with_only_step<R>(work: impl FnOnce(&Arc<Core>, StepId) -> Option<R>) -> Option<R> {
    context::read(|context| {
        let mut steps = context.steps();
        let (guard, step) = steps.next()?;
        (steps.next().is_none() && !may_visit(context)).then(|| work(guard, step))?
    })?
}

#[inline]
fn may_visit(context: &Context) -> bool {
    let reaching = match context.steps().next() {
        None => &REACHING,
        Some(_) => &REACHING_ALL,
    };
    reaching.load(Relaxed) > 0 || context.parents().next().is_some()
}

impl<'a> Audience<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.steps().next().is_none()
    }

    /// The steps of other threads, and then the thread's own, innermost first. Each comes with the
    /// thread unless it is the thread's own.
    #[inline]
    pub fn visits(
        self,
    ) -> impl Iterator<Item = (&'a Arc<Core>, StepId, Option<&'a Visitor>)> + Clone {
        let mut others = self.visitor.map_or(&[][..], |it| &it.steps).iter();
        let mut own = self.frames.iter();
        std::iter::from_fn(move || match others.next_back() {
            Some((guard, step)) => Some((guard, *step, self.visitor)),
            None => {
                let (guard, step) = own.by_ref().rev().find_map(Frame::step)?;
                Some((guard, step, None))
            }
        })
    }

    #[inline]
    pub fn steps(self) -> impl Iterator<Item = (&'a Arc<Core>, StepId)> + Clone {
        self.visits().map(|(guard, step, _)| (guard, step))
    }
}

impl Visitor {
    #[inline(never)]
    fn of(context: &Context) -> Option<Box<Self>> {
        let adopted = context.parents().next().is_some();
        let (mut steps, mut unclaimed) = (SmallVec::new(), SmallVec::<[_; 2]>::new());
        for guard in GUARDS
            .lock()
            .iter()
            .filter(|guard| adopted || guard.reaches.load(Relaxed))
        {
            if context.steps().any(|(own, _)| own.id == guard.id) {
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
                steps.push((guard.clone(), open.step));
            } else if let Some(open) = running(Reach::Unguarded) {
                unclaimed.push((guard.clone(), open.step));
            }
        }
        let claims = |(guard, _): &(Arc<Core>, StepId)| guard.settings.threads != Threads::All;
        if context.steps().next().is_none() && !steps.iter().any(claims) {
            steps.extend(unclaimed);
        }
        (!steps.is_empty()).then(|| {
            Box::new(Self {
                steps,
                worker: context.worker.clone(),
                allowed: context.allowances().next().map(|it| it.reason.clone()),
            })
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
    let stray = |context: &Context| is_stray(context).then(|| context.worker.clone());
    let Some(Some(worker)) = context::read(stray) else {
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
