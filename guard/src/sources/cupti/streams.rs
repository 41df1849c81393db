//! Streams as the calls name them, and the captures that are under way on them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::ledger::backlog;
use crate::sys::cuda::{Driver, Handle};
use crate::sys::lock::Lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    /// The default stream of the calling thread's context.
    Legacy,
    /// The default stream of one thread, which no other can name. It holds an address of that thread's.
    PerThread(usize),
    Created(u64),
}

impl Stream {
    /// `per_thread` says which default stream a null handle means.
    #[inline]
    pub fn new(handle: u64, per_thread: bool) -> Self {
        thread_local!(static THREAD: u8 = const { 0 });
        match (handle, per_thread) {
            (0, false) | (1, _) => Self::Legacy,
            (0, true) | (2, _) => Self::PerThread(THREAD.with(|it| std::ptr::from_ref(it).addr())),
            _ => Self::Created(handle),
        }
    }
}

pub(super) struct Captures {
    /// The stream on which each began, and whether it ends in a new graph.
    open: Lock<Vec<(Stream, bool)>>,
    /// Their number, which every allocation reads.
    count: AtomicUsize,
}

impl Captures {
    pub const fn new() -> Self {
        Self {
            open: Lock::new(Vec::new()),
            count: AtomicUsize::new(0),
        }
    }

    #[cold]
    pub fn began(&self, stream: Stream, makes_graph: bool) {
        let mut open = self.open.lock();
        open.retain(|&(other, _)| other != stream);
        open.push((stream, makes_graph));
        self.count.store(open.len(), Relaxed);
        drop(open);
        backlog::close();
    }

    pub fn is_empty(&self) -> bool {
        self.open.lock().is_empty()
    }

    /// Says whether the graph that the capture ends in is a new one.
    #[cold]
    pub fn ended(&self, stream: Stream) -> bool {
        let mut open = self.open.lock();
        let index = open.iter().position(|&(other, _)| other == stream);
        let capture = index.map(|index| open.swap_remove(index));
        self.count.store(open.len(), Relaxed);
        capture.is_none_or(|(_, makes_graph)| makes_graph)
    }

    /// Whether a stream that the driver has just accepted is being captured.
    #[inline]
    pub fn records(&self, driver: &'static Driver, stream: Stream) -> bool {
        self.count.load(Relaxed) > 0 && self.has(driver, stream)
    }

    #[cold]
    fn has(&self, driver: &'static Driver, stream: Stream) -> bool {
        let began_on_it = self.open.lock().iter().any(|&(other, _)| other == stream);
        match stream {
            // A stream also joins a capture by waiting for one of its events.
            Stream::Created(handle) if !began_on_it => {
                // SAFETY: the call that named the stream has yet to return.
                driver.ask(move |it| Some(unsafe { it.is_capturing(handle as Handle) }))
                    == Some(true)
            }
            _ => began_on_it,
        }
    }

    pub fn clear(&self) {
        self.open.lock().clear();
        self.count.store(0, Relaxed);
    }
}
