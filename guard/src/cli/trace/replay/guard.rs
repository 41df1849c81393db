//! A recorded guard: its session, and what a replay knows of it besides.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::{Epoch, GuardId, Place, Search, StepId};
use crate::report::keepers::Inquiry;
use crate::session::{SessionCell, SessionHandle};

pub(super) struct RecordedGuard {
    pub id: GuardId,
    /// Set by its first step.
    pub epoch: OnceCell<Epoch>,
    /// Its position in the timeline.
    pub timeline: Option<usize>,
    /// False if its rule is not known, so that only the violations that it recorded count.
    pub is_judged: bool,
    /// Whether the live guard found a leak.
    pub has_leaked: Cell<bool>,
    pub cell: RefCell<SessionCell<Rc<Self>>>,
    /// The latest search for keepers in each place, and the step whose verdict it explains.
    pub searches: RefCell<BTreeMap<Place, (StepId, Search)>>,
}

impl RecordedGuard {
    pub fn keepers(&self, inquiry: &Inquiry) -> Option<Search> {
        let (step, search) = self.searches.borrow().get(&inquiry.place)?.clone();
        (step == inquiry.step).then_some(search)
    }
}

impl SessionHandle for Rc<RecordedGuard> {
    fn id(&self) -> GuardId {
        self.id
    }

    fn epoch(&self) -> Epoch {
        self.epoch.get().copied().unwrap_or_default()
    }

    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R {
        work(&mut self.cell.borrow_mut())
    }
}
