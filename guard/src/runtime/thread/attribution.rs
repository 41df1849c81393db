//! Whose allocation it is: the open steps that judge the calling thread.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::{self, Context, Scope};
use crate::model::{Exemption, GuardId, Reach, StepId, Threads};
use crate::runtime::guard::steps::OpenSteps;
use crate::runtime::guard::{LiveGuard, list, unmarked};
use crate::runtime::process;

/// A step that judges the calling thread.
#[derive(Clone, Copy)]
pub(crate) struct Judging<'a> {
    pub guard: &'a Arc<LiveGuard>,
    pub step: StepId,
    /// The thread, unless the step is its own.
    pub other: Option<&'a Context>,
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

/// The step that alone judges the calling thread, if only a change of scopes or a new guard can alter that. Call it
/// with tracking off.
pub(crate) fn sole_step() -> Option<(Arc<LiveGuard>, StepId)> {
    context::read(|context| {
        let step = context.map_or_else(sole_unmarked_step, only_step)?;
        Some((step.guard.clone(), step.step))
    })
}

/// The guard of a program with no marked loop has no step of its own on any thread.
#[inline(always)]
fn unmarked_step() -> Option<Judging<'static>> {
    let (guard, step, other) = (unmarked::guard()?, StepId::BETWEEN, None);
    Some(Judging { guard, step, other })
}

#[inline(always)]
fn sole_unmarked_step<'a>() -> Option<Judging<'a>> {
    unmarked_step().filter(|_| process::newest_guard() == GuardId(1))
}

/// Most allocations are made in one step, which is all that judges them.
#[inline(always)]
fn only_step(context: &Context) -> Option<Judging<'_>> {
    if unmarked::get().is_some() {
        return sole_unmarked_step();
    }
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
        return work(unmarked_step().as_slice());
    };
    let may_serve_others =
        list::may_reach(context.steps().next().is_some()) || context.adopters().next().is_some();
    let others = match may_serve_others {
        true => steps_of_other_threads(context),
        false => Steps::new(),
    };
    let others = others
        .iter()
        .rev()
        .map(|(guard, step)| (guard, *step, Some(context)));
    let own = context.own_steps().map(|(guard, step)| (guard, step, None));
    let steps = others
        .chain(own)
        .map(|(guard, step, other)| Judging { guard, step, other })
        .chain(unmarked_step());
    work(&steps.collect::<SmallVec<[_; 4]>>())
}

impl<'a> Judging<'a> {
    /// `None` if the step is no longer open. Otherwise, why an allocation is exempt, if it is.
    #[inline(always)]
    pub fn exemption(self, steps: &mut OpenSteps) -> Option<Option<Arc<Exemption>>> {
        let open = steps.get(self.step)?;
        if open.allowed.is_some() || (self.other.is_none() && self.step != StepId::BETWEEN) {
            return Some(open.allowed.clone());
        }
        let own = self
            .other
            .and_then(|it| Some(&it.allowances().next()?.exemption));
        let awaited = open.extras.as_ref().and_then(|it| it.awaited.last());
        let of_step = own.or(awaited).cloned();
        let is_adopted = self.other.is_some_and(|it| it.adopters().next().is_some());
        let of_any_step = steps.exempting.values().next_back().filter(|_| !is_adopted);
        Some(of_step.or_else(|| of_any_step.cloned()))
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
            // In data-parallel training, what a rank does between its steps is not the other ranks' doing.
            (_, Some(step))
                if context.has_had_guard
                    && !guard.judges_between
                    && !open.get(step).is_some_and(|it| it.leads) => {}
            (_, Some(step)) => fallback.push((guard.clone(), step)),
        }
    });
    steps.sort_unstable_by_key(|(guard, _)| guard.id);
    let is_specific = steps.iter().any(|it| it.0.settings.threads != Threads::All);
    if context.steps().next().is_none() && !is_specific {
        // As with a thread's own guards, the time between steps is at most one guard's.
        if !fallback.iter().any(|(guard, _)| guard.judges_between) {
            let latest = list::latest().filter(|guard| !is_own(guard));
            fallback.extend(latest.map(|guard| (guard, StepId::BETWEEN)));
        }
        steps.append(&mut fallback);
    }
    steps
}
