//! Queries on behalf of a thread that is inside a CUPTI callback.
//!
//! CUPTI does not support driver calls from a callback, which can hang. Yet some facts can only be
//! had then, such as the size of an old block that is about to be freed. So a thread of the guard's
//! own asks the driver, while the callback waits for a limited time.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use super::{Driver, Handle};
use crate::sys::lock::Tracking;
use crate::sys::threads;

/// The longest that a callback waits for an answer.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// `None` if the thread could not be started.
static JOBS: OnceLock<Option<Sender<Job>>> = OnceLock::new();

/// Set from a query that took too long until the helper is free again. Nobody waits meanwhile.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// While the thread is inside a callback, its context.
    static CALLER: Cell<Option<Handle>> = const { Cell::new(None) };
}

/// Says that the thread is inside a callback, until this is dropped.
pub(crate) struct InCallback(Option<Handle>);

impl InCallback {
    #[inline]
    pub fn new(context: Handle) -> Self {
        Self(CALLER.replace(Some(context)))
    }
}

impl Drop for InCallback {
    #[inline]
    fn drop(&mut self) {
        CALLER.replace(self.0);
    }
}

fn start() -> Option<Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let serve = move || {
        let _untracked = Tracking::Off.limit();
        for job in jobs {
            job();
            IS_STUCK.store(false, SeqCst);
        }
    };
    threads::spawn(serve).ok().map(|_| sender)
}

impl Driver {
    /// Runs `query` with the calling thread's context, but not on that thread if it is inside a
    /// callback. All code that a callback can reach calls the driver through this.
    #[cold]
    pub fn ask<R: Send + 'static>(
        &'static self,
        query: impl FnOnce(&Self) -> Option<R> + Send + 'static,
    ) -> Option<R> {
        let Some(context) = CALLER.get() else {
            return query(self);
        };
        if IS_STUCK.load(SeqCst) {
            return None;
        }
        let _untracked = Tracking::Off.limit();
        let (context, asked) = (context as usize, Instant::now());
        let (reply, answer) = mpsc::sync_channel(1);
        let job = Box::new(move || {
            // Once the callback has gone on, the handles that it lent may have been destroyed.
            if asked.elapsed() < QUERY_TIMEOUT / 2 {
                let _ = reply.send(self.in_context(context as Handle, query));
            }
        });
        let jobs = JOBS.get_or_init(start).as_ref()?;
        jobs.send(job).ok()?;
        answer.recv_timeout(QUERY_TIMEOUT).unwrap_or_else(|_| {
            IS_STUCK.store(true, SeqCst);
            // The helper may have finished just now, and only the end of a job clears the flag.
            let _ = jobs.send(Box::new(|| {}));
            None
        })
    }
}
