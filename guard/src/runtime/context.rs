//! What is open on a thread.
//!
//! The scopes are not strictly nested: a step that a boundary opened, or a hook, can outlive the
//! scope that it began in. So each is removed by what it is, not by where it is.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::adopt::Adoption;
use super::allow::Allowance;
use super::guard::LiveGuard;
use super::lifetime::GuardSet;
use super::process::PROCESS;
use super::young;
use crate::model::{StepId, Worker};
use crate::sys::lock::Tracking;

/// Names a thread, a task or a scope, once in the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(NonZeroU64);

impl Key {
    pub fn new() -> Self {
        Self(NonZeroU64::MIN.saturating_add(PROCESS.keys_given.fetch_add(1, Relaxed)))
    }
}

/// Its larger parts are boxed, since one is written for every step.
pub(super) enum Scope {
    Step(Arc<LiveGuard>, StepId),
    /// The thread has left a step of a guard that judges the time between its steps too.
    Between(Arc<LiveGuard>),
    /// A `#[guarded]` call.
    Guarded(Key, Box<GuardSet>),
    /// A future that is being polled. The scopes above it leave the thread with it.
    Task(Key),
    /// An `allow` that was entered with no step open.
    Allow(Key, Box<Allowance>),
    Adopted(Key, Box<Adoption>),
    Hook(Key, Weak<UserHook>),
}

pub(super) struct Context {
    pub key: Key,
    pub scopes: Vec<Scope>,
    /// Holds the guards that live as long as the thread.
    pub guards: GuardSet,
    /// Whether this is the main thread, or the thread of a `#[guarded_test]`.
    pub leads: bool,
    pub has_had_guard: bool,
    /// Set while a future is dropped before it has finished.
    pub cancelling: bool,
    pub worker: Worker,
}

thread_local! {
    static CONTEXT: RefCell<Context> = RefCell::new(Context::new());
    static ENDING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` on the thread's context, with tracking off. `None` while the thread ends, and once guards
/// are off.
#[inline]
pub(super) fn with<R>(work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    if PROCESS.is_off() {
        return None;
    }
    young::hand_over();
    let _untracked = Tracking::Off.limit();
    CONTEXT
        .try_with(|context| Some(work(&mut *context.try_borrow_mut().ok()?)))
        .ok()
        .flatten()
}

/// The same for the sources, which have turned tracking off already. A program that has taken no step needs no
/// context on its threads, so until then this is `None` too.
#[inline(always)]
pub(super) fn read<R>(work: impl FnOnce(&Context) -> R) -> Option<R> {
    if PROCESS.epoch().0 == 0 || PROCESS.is_off() {
        return None;
    }
    // Inside `try_with`, `work` would not be inlined, and each block would be copied on its way there.
    let context = CONTEXT.try_with(std::ptr::from_ref).ok()?;
    // SAFETY: only the thread's own end drops its context, and that cannot come during this call.
    let context = unsafe { &*context }.try_borrow().ok()?;
    Some(work(&context))
}

/// Whether the thread or the process is ending, so that other libraries' state may be gone.
pub(crate) fn is_ending() -> bool {
    ENDING.get()
}

pub(super) fn mark_ending() {
    ENDING.set(true);
}

/// Has this thread's guards treat it as they would the main thread.
pub(crate) fn mark_leading() {
    with(|context| context.leads = true);
}

/// The user's code that guards are to poll.
pub(crate) enum UserHook {
    /// With its name.
    Gauge(String, Box<dyn Fn() -> u64 + Send + Sync>),
    Flush(Box<dyn Fn() + Send + Sync>),
}

/// Offers a hook to the guards that start on this thread, until the result is dropped.
pub(crate) fn offer(hook: &Arc<UserHook>) -> Entered {
    Entered::new(|key| Scope::Hook(key, Arc::downgrade(hook)))
}

/// The hooks that are on offer on this thread, oldest first.
pub(crate) fn hooks() -> Vec<Arc<UserHook>> {
    let hook = |scope: &Scope| match scope {
        Scope::Hook(_, hook) => hook.upgrade(),
        _ => None,
    };
    with(|context| context.scopes.iter().filter_map(hook).collect()).unwrap_or_default()
}

/// The thread's own steps, innermost first. Of the guards that judge the time between steps, only the
/// one that was last in a step here does so, or one leak would be told by them all.
#[inline]
pub(super) fn own_steps(
    scopes: &[Scope],
) -> impl Iterator<Item = (&Arc<LiveGuard>, StepId)> + Clone {
    let mut is_taken = false;
    scopes.iter().rev().filter_map(move |scope| {
        let (guard, step) = match scope {
            Scope::Between(guard) if !is_taken && !guard.has_ended.load(Relaxed) => {
                (guard, StepId::BETWEEN)
            }
            _ => scope.step()?,
        };
        is_taken |= guard.judges_between;
        Some((guard, step))
    })
}

/// Keeps a scope on the thread until it is dropped.
pub(crate) struct Entered(Key);

impl Entered {
    pub(super) fn new(scope: impl FnOnce(Key) -> Scope) -> Self {
        let key = Key::new();
        with(|context| context.scopes.push(scope(key)));
        Self(key)
    }

    pub(super) fn leave(&self) -> Option<Scope> {
        with(|context| context.remove(|scope| scope.key() == Some(self.0))).flatten()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        drop(self.leave());
    }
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
        let (key, thread) = (Key::new(), std::thread::current());
        Self {
            key,
            scopes: Vec::new(),
            guards: GuardSet::new(),
            leads: thread.name() == Some("main"),
            has_had_guard: false,
            cancelling: false,
            worker: Worker {
                number: key.0.get(),
                name: thread.name().map(Into::into),
            },
        }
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

    #[inline(never)]
    pub fn enter_between(&mut self, guard: &Arc<LiveGuard>) {
        self.scopes.push(Scope::Between(guard.clone()));
    }

    /// Ends the thread's time between the steps of `guard`, and of the guards that have ended.
    #[inline(never)]
    pub fn leave_between(&mut self, guard: &LiveGuard) {
        self.scopes.retain(|scope| {
            !matches!(scope, Scope::Between(it) if it.id == guard.id || it.has_ended.load(Relaxed))
        });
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

    #[inline]
    pub fn adoptions(&self) -> impl Iterator<Item = &Adoption> {
        self.scopes.iter().filter_map(|scope| match scope {
            Scope::Adopted(_, adoption) => Some(&**adoption),
            _ => None,
        })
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
    /// Runs before the fields' destructors end the thread's guards.
    fn drop(&mut self) {
        mark_ending();
    }
}
