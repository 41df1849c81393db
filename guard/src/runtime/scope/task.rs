//! Carries a future's steps from poll to poll, and from thread to thread.

use std::future::Future;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::task::{self, Poll};

use super::entered::change;
use crate::runtime::process::Key;
use crate::runtime::thread::context::Scope;
use crate::sys::lock::Own;

pin_project_lite::pin_project! {
    /// A future whose steps are open only while it is polled.
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct Task<F> {
        #[pin]
        future: Option<F>,
        key: Key,
        // What it had open when it last returned `Pending`.
        scopes: Own<Vec<Scope>>,
    }

    impl<F> PinnedDrop for Task<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                let _resumed = Resumed::new(*this.key, this.scopes, true);
                this.future.set(None);
            }
        }
    }
}

impl<F> Task<F> {
    pub fn new(future: F) -> Self {
        Self {
            future: Some(future),
            key: Key::new(),
            scopes: Own::default(),
        }
    }
}

impl<F: Future> Future for Task<F> {
    type Output = F::Output;

    #[track_caller]
    fn poll(self: Pin<&mut Self>, waker: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _resumed = Resumed::new(*this.key, this.scopes, false);
        this.future
            .as_pin_mut()
            .expect("the future is taken only on drop")
            .poll(waker)
    }
}

/// Puts a task's scopes on the thread, and takes them back when dropped.
struct Resumed<'a> {
    key: Key,
    scopes: &'a mut Vec<Scope>,
    was_cancelling: bool,
}

impl<'a> Resumed<'a> {
    fn new(key: Key, scopes: &'a mut Vec<Scope>, cancelling: bool) -> Self {
        let was_cancelling = change(|context| {
            for (guard, step) in scopes.iter().filter_map(Scope::step) {
                guard.state.lock().steps.resume(step, Some(context.key));
            }
            context.scopes.push(Scope::Task(key));
            context.scopes.append(scopes);
            std::mem::replace(&mut context.cancelling, cancelling)
        });
        Self {
            key,
            scopes,
            was_cancelling: was_cancelling.unwrap_or(false),
        }
    }
}

impl Drop for Resumed<'_> {
    fn drop(&mut self) {
        change(|context| {
            context.cancelling = self.was_cancelling;
            if let Some(index) = context
                .scopes
                .iter()
                .rposition(|scope| scope.key() == Some(self.key))
            {
                self.scopes.extend(context.scopes.drain(index..).skip(1));
                for (guard, step) in self.scopes.iter().filter_map(Scope::step) {
                    guard.state.lock().steps.suspend(step);
                }
            }
        });
    }
}

pin_project_lite::pin_project! {
    /// Runs a future inside a scope, such as a step, that opens at its first poll and closes once the
    /// future has been dropped. An `async` block would do the same, at three times the future's size.
    struct Scoped<F, O, S> {
        #[pin]
        future: Option<F>,
        open: Option<O>,
        scope: Option<S>,
        // Keeps `Unpin` from depending on whether the guard is on.
        #[pin]
        pinned: PhantomPinned,
    }
}

/// A scope that is left by a call rather than a drop, so that its panic points at the `.await`.
pub(crate) trait Leave: Sized {
    #[track_caller]
    fn leave(self) {}
}

/// A task that runs `future` inside the scope that `open` returns.
pub(crate) fn scoped<F: Future, S: Leave>(
    open: impl FnOnce() -> S,
    future: F,
) -> impl Future<Output = F::Output> {
    Task::new(Scoped {
        future: Some(future),
        open: Some(open),
        scope: None,
        pinned: PhantomPinned,
    })
}

impl<F: Future, O: FnOnce() -> S, S: Leave> Future for Scoped<F, O, S> {
    type Output = F::Output;

    #[track_caller]
    fn poll(self: Pin<&mut Self>, waker: &mut task::Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        // On the stack, a panic closes the scope as it would in an `async` block.
        let scope = this
            .open
            .take()
            .map(|open| open())
            .or_else(|| this.scope.take());
        let future = this
            .future
            .as_mut()
            .as_pin_mut()
            .expect("a finished future was polled again");
        let Poll::Ready(output) = future.poll(waker) else {
            *this.scope = scope;
            return Poll::Pending;
        };
        this.future.set(None);
        if let Some(scope) = scope {
            scope.leave();
        }
        Poll::Ready(output)
    }
}
