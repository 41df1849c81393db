//! Whose allocation it is: the open steps that judge the calling thread.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::{self, Context, Scope};
use crate::model::{Block, Exemption, Layer, Memory, Reach, StepId, Threads, Worker};
use crate::report::{NoticeKind, notices};
use crate::runtime::guard::steps::OpenStep;
use crate::runtime::guard::{LiveGuard, State, list};
use crate::session::Event;

/// A step that judges the calling thread.
#[derive(Clone, Copy)]
pub(crate) struct Judging<'a> {
    pub guard: &'a Arc<LiveGuard>,
    pub step: StepId,
    /// The thread, unless the step is its own.
    pub other: Option<&'a OtherThread>,
}

/// A thread that is judged by steps that are not its own.
pub(crate) struct OtherThread {
    pub worker: Worker,
    /// An `allow` on a thread that has no step of its own.
    allowed: Option<Arc<Exemption>>,
}

type Steps = SmallVec<[(Arc<LiveGuard>, StepId); 2]>;

/// Runs `work` on the steps that judge the calling thread: those of other threads, and then its own,
/// innermost first. Call it with tracking off.
#[inline(always)]
pub(crate) fn with<R>(work: impl FnOnce(&[Judging]) -> R) -> R {
    context::read(
        #[inline(always)]
        |context| match context.and_then(only_step) {
            Some(step) => work(&[step]),
            None => with_any(context, work),
        },
    )
}

/// Most allocations are made in one step, which is all that judges them.
#[inline(always)]
fn only_step(context: &Context) -> Option<Judging<'_>> {
    let (innermost, outer) = context.scopes.split_last()?;
    let ((guard, step), other) = (innermost.step()?, None);
    let has_a_say = |scope: &Scope| match scope {
        Scope::Step(..) | Scope::Adopted(..) => true,
        Scope::Between(_) => !guard.judges_between,
        _ => false,
    };
    let is_alone = !outer.iter().any(has_a_say) && !list::may_reach(true);
    is_alone.then_some(Judging { guard, step, other })
}

#[inline(never)]
fn with_any<R>(context: Option<&Context>, work: impl FnOnce(&[Judging]) -> R) -> R {
    let Some(context) = context else {
        return work(&[]);
    };
    let may_serve_others =
        list::may_reach(context.steps().next().is_some()) || context.adopters().next().is_some();
    let others = match may_serve_others {
        true => steps_of_other_threads(context),
        false => Steps::new(),
    };
    let thread = others.first().map(|_| OtherThread {
        worker: context.worker.clone(),
        allowed: context.allowances().next().map(|it| it.exemption.clone()),
    });
    let others = others
        .iter()
        .rev()
        .map(|(guard, step)| (guard, *step, thread.as_ref()));
    let own = context.own_steps().map(|(guard, step)| (guard, step, None));
    let steps = others
        .chain(own)
        .map(|(guard, step, other)| Judging { guard, step, other });
    work(&steps.collect::<SmallVec<[_; 4]>>())
}

impl<'a> Judging<'a> {
    /// Why an allocation is exempt, if it is. `open` is what the guard knows of the step.
    #[inline]
    pub fn exemption(self, open: &'a OpenStep) -> Option<&'a Arc<Exemption>> {
        let awaited = || open.extras.as_ref()?.awaited.last();
        let of_other = || self.other?.allowed.as_ref().or_else(awaited);
        open.allowed.as_ref().or_else(of_other)
    }
}

fn steps_of_other_threads(context: &Context) -> Steps {
    let is_own = |guard: &LiveGuard| context.own_steps().any(|(own, _)| own.id == guard.id);
    let (mut steps, mut fallback) = (Steps::new(), Steps::new());
    let adopters: SmallVec<[_; 4]> = context.adopters().collect();
    if !adopters.is_empty() {
        list::for_each(|guard| {
            let step = guard.state.lock().steps.owned_by(&adopters);
            steps.extend(
                step.filter(|_| !is_own(guard))
                    .map(|it| (guard.clone(), it)),
            );
        });
    }
    let adopting = steps.len();
    list::sweep_reaching(|guard, open| {
        if is_own(guard) || steps[..adopting].iter().any(|it| it.0.id == guard.id) {
            return;
        }
        match (open.reaching(Reach::All), open.reaching(Reach::Unguarded)) {
            (Some(step), _) => steps.push((guard.clone(), step)),
            (_, Some(StepId::BETWEEN) | None) => {}
            (_, Some(step)) => fallback.push((guard.clone(), step)),
        }
    });
    steps.sort_unstable_by_key(|(guard, _)| guard.id);
    let is_specific = steps.iter().any(|it| it.0.settings.threads != Threads::All);
    if context.steps().next().is_none() && !is_specific {
        // As with a thread's own guards, the time between steps is at most one guard's.
        if fallback.is_empty() && context.own_steps().next().is_none() {
            fallback.extend(list::oldest_idle());
        }
        steps.append(&mut fallback);
    }
    steps
}

/// Tells the guards that judge only their own thread of a large device allocation that no step
/// judges. Each keeps one notice, and prints it when its step ends.
#[cold]
pub(crate) fn note_unjudged(block: &Block) {
    if (block.place.memory, block.place.layer) != (Memory::Device, Layer::Held) {
        return;
    }
    let is_stray = |context: &&Context| {
        !context.has_had_guard
            && context.adopters().next().is_none()
            && context.allowances().next().is_none()
    };
    let Some(worker) = context::read(|it| Some(it.filter(is_stray)?.worker.clone())) else {
        return;
    };
    list::for_each(|guard| {
        let (name, rules) = (&guard.settings.name, &guard.settings.rules);
        if guard.settings.threads != Threads::Auto
            || block.size < rules.large(block.place)
            || !rules.judges(Memory::Device)
        {
            return;
        }
        let State { cell, steps, .. } = &mut *guard.state.lock();
        let Some(session) = cell.drain() else { return };
        let is_told = (session.notices.iter()).any(|it| it.kind == NoticeKind::UnjudgedThread);
        let mut unexempt = steps.iter().filter(|(_, open)| open.allowed.is_none());
        if !is_told && unexempt.any(|(step, _)| session.judge.is_judging(step)) {
            let notice = notices::unjudged_thread(name, &worker, block);
            session.apply(Event::Noticed(&notice));
        }
    });
}
