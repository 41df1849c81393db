//! Whose allocation it is: the open steps that judge the calling thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::context::{self, Context, Scope};
use super::guard::LiveGuard;
use super::process::PROCESS;
use crate::model::{Block, Exemption, Layer, Memory, Reach, StepId, Threads, Worker};
use crate::report::{Notice, NoticeKind, notices};

#[derive(Clone, Copy, Default)]
pub(super) struct Attribution<'a> {
    /// These hold the thread's own steps.
    scopes: &'a [Scope],
    other: Option<&'a OtherThread>,
}

/// A thread that is judged by steps that are not its own.
pub(super) struct OtherThread {
    steps: SmallVec<[(Arc<LiveGuard>, StepId); 2]>,
    pub worker: Worker,
    /// An `allow` on a thread that has no step of its own.
    pub allowed: Option<Arc<Exemption>>,
}

/// Runs `work` with the calling thread's attribution. Call it with tracking off.
#[inline]
pub(super) fn with<R>(mut work: impl FnMut(Attribution) -> R) -> R {
    let result = context::read(|context| {
        let other = may_serve_others(context)
            .then(|| OtherThread::of(context))
            .flatten();
        work(Attribution {
            scopes: &context.scopes,
            other: other.as_deref(),
        })
    });
    result.unwrap_or_else(|| work(Attribution::default()))
}

/// Runs `work` if one step of the thread's own is all that judges it. Call it with tracking off.
#[inline(always)]
pub(super) fn with_only_step<R>(
    work: impl FnOnce(&Arc<LiveGuard>, StepId) -> Option<R>,
) -> Option<R> {
    context::read(
        #[inline(always)]
        |context| {
            let (guard, step) = match &context.scopes[..] {
                // Most loops are one of these, which need no search.
                [Scope::Step(guard, step)] | [Scope::Guarded(..), Scope::Step(guard, step)] => {
                    let is_alone = PROCESS.flags.reaching_all.load(Relaxed) == 0;
                    is_alone.then_some((guard, *step))
                }
                _ => only_step(context),
            }?;
            work(guard, step)
        },
    )?
}

#[inline(never)]
fn only_step(context: &Context) -> Option<(&Arc<LiveGuard>, StepId)> {
    let mut steps = context::own_steps(&context.scopes);
    let first = steps.next();
    first.filter(|_| steps.next().is_none() && !may_serve_others(context))
}

#[inline]
fn may_serve_others(context: &Context) -> bool {
    let reaching = match context.steps().next() {
        None => &PROCESS.flags.reaching,
        Some(_) => &PROCESS.flags.reaching_all,
    };
    reaching.load(Relaxed) > 0 || context.adoptions().next().is_some()
}

impl<'a> Attribution<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.steps().next().is_none()
    }

    /// The steps of other threads, and then the thread's own, innermost first. Each comes with the
    /// thread unless it is the thread's own.
    #[inline]
    pub fn with_threads(
        self,
    ) -> impl Iterator<Item = (&'a Arc<LiveGuard>, StepId, Option<&'a OtherThread>)> + Clone {
        let mut others = self.other.map_or(&[][..], |it| &it.steps).iter();
        let mut own = context::own_steps(self.scopes);
        std::iter::from_fn(move || match others.next_back() {
            Some((guard, step)) => Some((guard, *step, self.other)),
            None => {
                let (guard, step) = own.next()?;
                Some((guard, step, None))
            }
        })
    }

    #[inline]
    pub fn steps(self) -> impl Iterator<Item = (&'a Arc<LiveGuard>, StepId)> + Clone {
        self.with_threads().map(|(guard, step, _)| (guard, step))
    }
}

impl OtherThread {
    #[inline(never)]
    fn of(context: &Context) -> Option<Box<Self>> {
        let adopted = context.adoptions().next().is_some();
        let (mut steps, mut fallback) = (SmallVec::new(), SmallVec::<[_; 2]>::new());
        for guard in PROCESS
            .guards
            .lock()
            .iter()
            .filter(|guard| adopted || guard.reaches.load(Relaxed))
        {
            if context::own_steps(&context.scopes).any(|(own, _)| own.id == guard.id) {
                continue;
            }
            let state = guard.lock();
            let open = match &state.open[..] {
                [] => state.between.as_slice(),
                open => open,
            };
            let running = |reach| {
                open.iter()
                    .rfind(|it| it.thread.is_some() && it.reach == reach)
            };
            let adopting = open
                .iter()
                .rfind(|it| context.adoptions().any(|adoption| adoption.owns(it)));
            if let Some(open) = adopting.or_else(|| running(Reach::All)) {
                steps.push((guard.clone(), open.step));
            } else if let Some(open) = running(Reach::Unguarded) {
                fallback.push((guard.clone(), open.step));
            }
        }
        let is_specific =
            |(guard, _): &(Arc<LiveGuard>, StepId)| guard.settings.threads != Threads::All;
        if context.steps().next().is_none() && !steps.iter().any(is_specific) {
            // As with a thread's own guards, the time between steps is at most one guard's.
            let between = fallback.first().cloned();
            fallback.retain(|(_, step)| *step != StepId::BETWEEN);
            let is_between =
                fallback.is_empty() && context::own_steps(&context.scopes).next().is_none();
            steps.extend(fallback.into_iter().chain(between.filter(|_| is_between)));
        }
        (!steps.is_empty()).then(|| {
            Box::new(Self {
                steps,
                worker: context.worker.clone(),
                allowed: context.allowances().next().map(|it| it.exemption.clone()),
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
            && context.adoptions().next().is_none()
            && context.allowances().next().is_none()
    };
    let stray = |context: &Context| is_stray(context).then(|| context.worker.clone());
    let Some(Some(worker)) = context::read(stray) else {
        return;
    };
    for guard in PROCESS.guards.lock().iter() {
        let (name, rules) = (&guard.settings.name, &guard.settings.rules);
        if guard.settings.threads != Threads::Auto
            || block.size < rules.large(block.place)
            || !rules.judges(Memory::Device)
        {
            continue;
        }
        let state = &mut *guard.lock();
        let Some(session) = &mut state.cell.session else {
            continue;
        };
        let mut unexempt = state.open.iter().filter(|open| open.allowed.is_none());
        let is_told = |notice: &Notice| notice.kind == NoticeKind::UnjudgedThread;
        if unexempt.any(|open| session.judge.is_judging(open.step))
            && !session.notices.iter().any(is_told)
        {
            session
                .notices
                .push(notices::unjudged_thread(name, &worker, block));
        }
    }
}
