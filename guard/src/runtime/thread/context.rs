//! What is open on a thread.
//!
//! The scopes are not strictly nested: a step that a boundary opened, or a hook, can outlive the
//! scope that it began in. So each is removed by what it is, not by where it is.

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, Weak};

use super::guard_set::{GuardSet, SHARED};
use crate::model::{Exemption, GuardId, StepId, Worker};
use crate::runtime::guard::LiveGuard;
use crate::runtime::guard::recent::Recent;
use crate::runtime::process::{self, Key, harness};
use crate::sys::lock::{Own, Tracking};

/// Its larger parts are boxed, since one is written for every step.
pub(crate) enum Scope {
    Step(Arc<LiveGuard>, StepId),
    /// The thread has left the steps of guards that judge the time between their steps too.
    Between(Box<Recent>),
    /// A `#[guarded]` call.
    Guarded(Key, Box<GuardSet>),
    /// A future that is being polled. The scopes above it leave the thread with it.
    Task(Key),
    /// An `allow` that was entered with no step open.
    Allow(Key, Box<Allowance>),
    /// The thread works for these threads and tasks.
    Adopted(Key, Arc<Vec<Key>>),
    Hook(Key, Weak<UserHook>),
}

/// One use of `allow`. It never covers a guard that starts inside it, which judges its own steps.
#[derive(Clone)]
pub(crate) struct Allowance {
    pub exemption: Arc<Exemption>,
    /// The newest guard when it began.
    pub newest: GuardId,
}

/// The user's code that guards are to poll.
pub(crate) enum UserHook {
    /// With its name.
    Gauge(String, Box<dyn Fn() -> u64 + Send + Sync>),
    Flush(Box<dyn Fn() + Send + Sync>),
}

pub(crate) struct Context {
    pub key: Key,
    pub scopes: Vec<Scope>,
    /// Holds the guards that live as long as the thread.
    pub guards: GuardSet,
    pub has_had_guard: bool,
    /// Set while a future is dropped before it has finished.
    pub cancelling: bool,
    /// The thread's name, and whether it leads. std panics if it is asked as the thread ends, so it is
    /// asked only when that is needed, which a free never makes it.
    identity: OnceCell<(Worker, bool)>,
}

thread_local! {
    static CONTEXT: Own<RefCell<Context>> = Own::new(RefCell::new(Context::new()));
}

/// Runs `work` on the thread's context, with tracking off. `None` while the thread ends, and once guards
/// are off. To change its scopes, use `scope::change`.
#[inline]
pub(crate) fn with<R>(work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    if process::is_off() {
        return None;
    }
    let _untracked = Tracking::Off.limit();
    CONTEXT
        .try_with(|context| Some(work(&mut *context.try_borrow_mut().ok()?)))
        .ok()
        .flatten()
}

/// The same for the sources, which have turned tracking off already. A program that has taken no step needs no
/// context on its threads, so until then `work` is given none.
#[inline(always)]
pub(crate) fn read<R>(work: impl FnOnce(Option<&Context>) -> R) -> R {
    // Inside `try_with`, `work` would not be inlined, and each block would be copied on its way there.
    let context = match process::epoch().0 == 0 || process::is_off() {
        true => None,
        false => CONTEXT.try_with(std::ptr::from_ref).ok(),
    };
    // SAFETY: only the thread's own end drops its context, and that cannot come during this call.
    let context = context.and_then(|it| unsafe { &*it }.try_borrow().ok());
    work(context.as_deref())
}

/// The hooks that are on offer on this thread, oldest first.
pub(crate) fn hooks() -> Vec<Arc<UserHook>> {
    let hook = |scope: &Scope| match scope {
        Scope::Hook(_, hook) => hook.upgrade(),
        _ => None,
    };
    with(|context| context.scopes.iter().filter_map(hook).collect()).unwrap_or_default()
}

impl Scope {
    #[inline]
    pub fn step(&self) -> Option<(&Arc<LiveGuard>, StepId)> {
        match self {
            Self::Step(guard, step) => Some((guard, *step)),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<Key> {
        match *self {
            Self::Step(..) | Self::Between(_) => None,
            Self::Guarded(key, _)
            | Self::Task(key)
            | Self::Allow(key, _)
            | Self::Adopted(key, _)
            | Self::Hook(key, _) => Some(key),
        }
    }
}

impl Context {
    #[cold]
    fn new() -> Self {
        Self {
            key: Key::new(),
            scopes: Vec::new(),
            guards: GuardSet::new(),
            has_had_guard: false,
            cancelling: false,
            identity: OnceCell::new(),
        }
    }

    #[inline]
    fn identity(&self) -> &(Worker, bool) {
        self.identity.get_or_init(|| {
            let (number, name) = (
                self.key.0.get(),
                std::thread::current().name().map(Arc::from),
            );
            let leads = name.as_deref().is_some_and(harness::is_leading_thread);
            (Worker { number, name }, leads)
        })
    }

    pub fn worker(&self) -> &Worker {
        &self.identity().0
    }

    /// Whether this is the main thread, or that of the process's one test.
    #[inline]
    pub fn leads(&self) -> bool {
        self.identity().1
    }

    /// Takes out the innermost scope of a kind.
    #[inline]
    pub fn remove(&mut self, is_it: impl Fn(&Scope) -> bool) -> Option<Scope> {
        let index = self.scopes.iter().rposition(is_it)?;
        // `Vec::remove` would pass the scope through memory, which stalls the processor.
        (index + 1..self.scopes.len()).for_each(|above| self.scopes.swap(above - 1, above));
        self.scopes.pop()
    }

    /// The open steps, outermost first.
    #[inline]
    pub fn steps(&self) -> impl Iterator<Item = (&Arc<LiveGuard>, StepId)> {
        self.scopes.iter().filter_map(Scope::step)
    }

    /// The thread's own steps, innermost first. Of the guards that judge the time between steps, only the
    /// one that was last in a step here does so, or one leak would be told by them all.
    #[inline]
    pub fn own_steps(&self) -> impl Iterator<Item = (&Arc<LiveGuard>, StepId)> {
        let mut is_taken = false;
        self.scopes.iter().rev().filter_map(move |scope| {
            let (guard, step) = match scope {
                Scope::Between(paused) if !is_taken => (paused.latest()?, StepId::BETWEEN),
                _ => scope.step()?,
            };
            is_taken |= guard.judges_between;
            Some((guard, step))
        })
    }

    /// Starts the thread's time between the steps of `guard`.
    #[inline(never)]
    pub fn enter_between(&mut self, guard: Arc<LiveGuard>) {
        if !matches!(self.scopes.last(), Some(Scope::Between(_))) {
            self.scopes.push(Scope::Between(Box::default()));
        }
        if let Some(Scope::Between(paused)) = self.scopes.last_mut() {
            paused.push(guard);
        }
    }

    /// Ends that time. Neighbouring sets are joined here, so that many guards do not make many scopes.
    #[inline(never)]
    pub fn leave_between(&mut self, guard: GuardId) {
        self.scopes.dedup_by(|later, earlier| {
            let (Scope::Between(later), Scope::Between(earlier)) = (later, earlier) else {
                return false;
            };
            earlier.append(later);
            true
        });
        for scope in &mut self.scopes {
            if let Scope::Between(paused) = scope {
                paused.remove(guard);
            }
        }
    }

    /// The warm-up that a guard which starts now carries on from.
    pub fn warm_up(&mut self) -> Option<Arc<LiveGuard>> {
        let in_call = self.guard_sets().find_map(|set| set.warm_up());
        let in_process = || self.tasks().next().and_then(|_| SHARED.lock().warm_up());
        in_call
            .or_else(in_process)
            .or_else(|| self.guards.warm_up())
    }

    /// The tasks being polled, innermost first.
    pub fn tasks(&self) -> impl Iterator<Item = Key> {
        self.scopes.iter().rev().filter_map(|scope| match scope {
            Scope::Task(key) => Some(*key),
            _ => None,
        })
    }

    /// The `#[guarded]` calls, innermost first.
    #[inline]
    pub fn guard_sets(&mut self) -> impl Iterator<Item = &mut GuardSet> {
        self.scopes
            .iter_mut()
            .rev()
            .filter_map(|scope| match scope {
                Scope::Guarded(_, guards) => Some(&mut **guards),
                _ => None,
            })
    }

    /// The threads and tasks that it works for.
    #[inline]
    pub fn adopters(&self) -> impl Iterator<Item = Key> {
        let adopters = self.scopes.iter().filter_map(|scope| match scope {
            Scope::Adopted(_, adopters) => Some(adopters),
            _ => None,
        });
        adopters.flat_map(|it| it.iter().copied())
    }

    /// The `allow` calls that were entered with no step open, innermost first.
    #[inline]
    pub fn allowances(&self) -> impl Iterator<Item = &Allowance> {
        self.scopes.iter().rev().filter_map(|scope| match scope {
            Scope::Allow(_, allowance) => Some(&**allowance),
            _ => None,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        process::mark_ending();
    }
}
