//! A session, and the log of the allocations and frees that it has yet to be told of.
//!
//! A framework launches kernels between its allocations, which drives the judge's code and data out of
//! the processor's caches, and the judge does the same to the framework. So those two events are only
//! logged as they happen, and applied together. The session can be reached only by draining the log.

use std::sync::Arc;

use super::event::Event;
use super::state::{Audience, Session};
use crate::engine::BlockKey;
use crate::model::{Block, Epoch, Exemption, GuardId, Provenance, StepId, Symbols};
use crate::report::Report;

/// This bounds a log's memory, and how long another thread can wait while it is drained.
pub(crate) const MOST_EVENTS: usize = 256;

/// What a guard's handles share. Blocks that outlive the guard keep this alive, but not its session.
pub(crate) struct SessionCell<H> {
    /// `None` before the guard starts and once it has ended.
    session: Option<Box<Session>>,
    log: Vec<Event<'static>>,
    /// The guards that carry on from this warm-up.
    pub(super) successors: Vec<H>,
}

/// What a guard has made of a new block, and so what the block's free means to it.
#[derive(Debug)]
pub(crate) enum Claim {
    Counted(BlockKey),
    Allowed(Arc<Exemption>),
}

impl<H> Default for SessionCell<H> {
    fn default() -> Self {
        Self {
            session: None,
            log: Vec::new(),
            successors: Vec::new(),
        }
    }
}

impl<H> SessionCell<H> {
    /// Applies the events in the log, and returns the session, unless the guard has ended.
    #[inline]
    pub fn drain(&mut self) -> Option<&mut Session> {
        let session = self.session.as_deref_mut()?;
        if !self.log.is_empty() {
            apply_all(session, &mut self.log);
        }
        Some(session)
    }

    /// Adds an event that raises no alarm to the log, and drains the log if that fills it.
    #[inline(always)]
    pub(super) fn log(&mut self, event: impl FnOnce() -> Event<'static>) {
        if self.session.is_some() {
            if self.log.len() == self.log.capacity() {
                self.log.reserve(1);
            }
            // Where `push` may have to grow, it builds the event on the stack and copies it, which stalls the processor.
            if self.log.len() < self.log.capacity() {
                self.log.push(event());
            }
            if self.log.len() == MOST_EVENTS {
                self.drain();
            }
        }
    }

    /// Takes a new block, if `step` is open. It is counted unless `exemption` covers it.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        step: StepId,
        block: &Block,
        exemption: Option<&Arc<Exemption>>,
        provenance: Provenance,
    ) -> Option<Claim> {
        if let Some(claim) = exemption.and_then(|it| self.allow(it, block)) {
            return Some(claim);
        }
        let key = self.session.as_mut()?.judge.new_key(step, block)?;
        let Block { size, marks, .. } = *block;
        match (provenance.worker, provenance.label) {
            (None, None) => self.log(|| Event::Allocated(key, size, marks, None)),
            // What an event borrows cannot wait.
            _ => _ = (self.drain()?).apply(Event::Allocated(key, size, marks, Some(&provenance))),
        }
        Some(Claim::Counted(key))
    }

    /// Lets a block through, unless that would pass the exemption's limit.
    #[cold]
    pub fn allow(&mut self, exemption: &Arc<Exemption>, block: &Block) -> Option<Claim> {
        let session = self.drain()?;
        session.charge(exemption, block.place, block.size).then(|| {
            session.apply(Event::Allowed(&exemption.reason, block));
            Claim::Allowed(exemption.clone())
        })
    }

    /// Whether a block of the warm-up that this guard carries on from is its own too.
    pub(super) fn has_inherited(&self, key: BlockKey) -> bool {
        (self.session.as_ref()).is_some_and(|it| it.judge.has_inherited(key))
    }

    /// Drains the log for the last time, and gives up the session.
    pub fn take(&mut self) -> Option<Box<Session>> {
        self.drain();
        self.log = Vec::new();
        self.session.take()
    }

    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.log.len()
    }
}

#[inline(never)]
fn apply_all(session: &mut Session, log: &mut Vec<Event>) {
    log.iter().for_each(|&event| drop(session.apply(event)));
    log.clear();
}

/// A shared handle on a guard's session: behind a lock in a live program, plain in a replay.
pub(crate) trait SessionHandle: Clone {
    fn id(&self) -> GuardId;

    /// The epoch that its first step began.
    fn epoch(&self) -> Epoch;

    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R;

    /// Drains the log and then runs `work`, unless the guard has ended.
    #[inline]
    fn drained<R>(&self, work: impl FnOnce(&mut Session) -> R) -> Option<R> {
        self.with_cell(|cell| cell.drain().map(work))
    }

    /// Starts the session, and says whether it could carry on from `warm_up`.
    fn start(&self, mut session: Session, warm_up: Option<&Self>) -> bool {
        let install = |session| self.with_cell(|cell| cell.session = Some(Box::new(session)));
        let Some(warm_up) = warm_up else {
            install(session);
            return false;
        };
        // The copy is made inside the warm-up's cell, so each free reaches the copy or its original.
        warm_up.with_cell(|cell| {
            let rules = session.judge.rules().clone();
            let judge = cell.drain().and_then(|it| it.judge.successor(rules));
            let carries_on = judge.map(|judge| session.judge = judge).is_some();
            install(session);
            if carries_on {
                let is_running = |next: &Self| next.with_cell(|it| it.session.is_some());
                cell.successors.retain(is_running);
                cell.successors.push(self.clone());
            }
            carries_on
        })
    }

    /// Ends the session and returns its report, unless it has ended already. Close its steps first.
    fn finish(&self, audience: Audience, symbols: &dyn Symbols) -> Option<Report> {
        let (session, is_followed) =
            self.with_cell(|cell| (cell.take(), !cell.successors.is_empty()));
        Some(session?.into_report(is_followed, audience, symbols))
    }
}
