//! What is open on a thread.
//!
//! The frames are not strictly nested: a step that a boundary opened, or a hook, can outlive the
//! scope that it began in. So each is removed by what it is, not by where it is.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::adopt::Parent;
use super::allow::Allowance;
use super::core::{self, Core};
use super::meters::Hook;
use super::run::Run;
use crate::engine::{StepId, Worker};
use crate::sync::Sight;

/// Names a thread, a task or a frame, once in the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(u64);

impl Key {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Its larger parts are boxed, since one is written for every step.
pub(super) enum Frame {
    Step(Arc<Core>, StepId),
    /// A `#[guarded]` call.
    Run(Key, Box<Run>),
    /// A future that is being polled. The frames above it leave the thread with it.
    Task(Key),
    /// An `allow` that was entered with no step open.
    Allow(Key, Box<Allowance>),
    Adopted(Key, Box<Parent>),
    Hook(Key, Weak<Hook>),
}

pub(super) struct Context {
    pub key: Key,
    pub frames: Vec<Frame>,
    /// Holds the guards that live as long as the thread.
    pub run: Run,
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

/// Runs `work` on the thread's context, with the sources blinded. `None` while the thread ends.
#[inline]
pub(super) fn with<R>(work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    let _blind = Sight::Nothing.limit();
    CONTEXT
        .try_with(|context| Some(work(&mut *context.try_borrow_mut().ok()?)))
        .ok()
        .flatten()
}

/// The same for the sources, which are blinded already. A program that has taken no step needs no
/// context on its threads, so until then this is `None` too.
#[inline]
pub(super) fn read<R>(work: impl FnOnce(&Context) -> R) -> Option<R> {
    if core::epoch().0 == 0 {
        return None;
    }
    let read = |context: &RefCell<Context>| Some(work(&*context.try_borrow().ok()?));
    CONTEXT.try_with(read).ok().flatten()
}

/// Whether the thread or the process is ending, so that other libraries' state may be gone.
pub(super) fn is_ending() -> bool {
    ENDING.get()
}

pub(super) fn mark_ending() {
    ENDING.set(true);
}

/// Keeps a frame on the thread until it is dropped.
pub(super) struct Entered(Key);

impl Entered {
    pub fn new(frame: impl FnOnce(Key) -> Frame) -> Self {
        let key = Key::new();
        with(|context| context.frames.push(frame(key)));
        Self(key)
    }

    pub fn leave(&self) -> Option<Frame> {
        with(|context| context.remove(|frame| frame.key() == Some(self.0))).flatten()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        drop(self.leave());
    }
}

impl Frame {
    #[inline]
    pub fn step(&self) -> Option<(&Arc<Core>, StepId)> {
        match self {
            Self::Step(guard, step) => Some((guard, *step)),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<Key> {
        match *self {
            Self::Step(..) => None,
            Self::Run(key, _)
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
            frames: Vec::new(),
            run: Run::default(),
            leads: thread.name() == Some("main"),
            has_had_guard: false,
            cancelling: false,
            worker: Worker {
                number: key.0,
                name: thread.name().map(Into::into),
            },
        }
    }

    /// Takes out the innermost frame of a kind.
    #[inline]
    pub fn remove(&mut self, is_it: impl Fn(&Frame) -> bool) -> Option<Frame> {
        match self.frames.iter().rposition(is_it)? {
            index if index + 1 == self.frames.len() => self.frames.pop(),
            index => Some(self.frames.remove(index)),
        }
    }

    /// The open steps, outermost first.
    #[inline]
    pub fn steps(&self) -> impl Iterator<Item = (&Arc<Core>, StepId)> {
        self.frames.iter().filter_map(Frame::step)
    }

    /// The tasks being polled, innermost first.
    pub fn tasks(&self) -> impl Iterator<Item = Key> {
        self.frames.iter().rev().filter_map(|frame| match frame {
            Frame::Task(key) => Some(*key),
            _ => None,
        })
    }

    /// The `#[guarded]` calls, innermost first.
    #[inline]
    pub fn runs(&mut self) -> impl Iterator<Item = &mut Run> {
        self.frames
            .iter_mut()
            .rev()
            .filter_map(|frame| match frame {
                Frame::Run(_, run) => Some(&mut **run),
                _ => None,
            })
    }

    #[inline]
    pub fn parents(&self) -> impl Iterator<Item = &Parent> {
        self.frames.iter().filter_map(|frame| match frame {
            Frame::Adopted(_, parent) => Some(&**parent),
            _ => None,
        })
    }

    /// The `allow` calls that were entered with no step open, innermost first.
    #[inline]
    pub fn allowances(&self) -> impl Iterator<Item = &Allowance> {
        self.frames.iter().rev().filter_map(|frame| match frame {
            Frame::Allow(_, allowance) => Some(&**allowance),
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
