//! A recorded guard, with a judge of its own.

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Overrides, Symbols};
use crate::config::Suppressions;
use crate::engine::{Cause, Epoch, Finding, GuardId, Judge, Rules, Seat, StackId, StepId};
use crate::report::verdicts::{Docket, Heading};
use crate::trace::format;
use crate::trace::process::Fault;
use crate::{Notice, NoticeKind, Place, Reach, Report, Size, Source};

pub(super) struct Guard {
    pub id: GuardId,
    /// Set by its first step.
    pub epoch: OnceCell<Epoch>,
    /// Its place in the timeline.
    pub lane: Option<usize>,
    name: String,
    is_warm_up: bool,
    /// `None` once it has ended. Blocks that outlive it keep only the rest alive.
    judge: RefCell<Option<Box<Judge>>>,
    heirs: RefCell<Vec<Rc<Self>>>,
    state: RefCell<Box<State>>,
}

#[derive(Default)]
pub(super) struct State {
    /// The open steps, and whether each is part of the warm-up.
    pub open: BTreeMap<StepId, bool>,
    pub watched: Vec<Source>,
    pub reach: Reach,
    pub notices: Vec<Notice>,
    suppressions: Suppressions,
    docket: Docket,
    /// The fault of each stack whose repeats the docket counts.
    faults: FxHashMap<(Place, StackId), Fault>,
}

impl Seat for Rc<Guard> {
    fn id(&self) -> GuardId {
        self.id
    }

    fn epoch(&self) -> Epoch {
        self.epoch.get().copied().unwrap_or_default()
    }

    fn visit<R>(&self, visit: impl FnOnce(Option<&mut Judge>, &[Self]) -> R) -> R {
        visit(self.judge.borrow_mut().as_deref_mut(), &self.heirs.borrow())
    }
}

impl Guard {
    pub fn start(
        record: format::Guard,
        overrides: Overrides,
        ancestor: Option<&Self>,
        lane: Option<usize>,
    ) -> Rc<Self> {
        let overrides = if record.is_warm_up {
            Overrides::default()
        } else {
            overrides
        };
        let rules = Rules {
            rule: overrides.rule.unwrap_or(record.rule.0),
            warmup: overrides.warmup.or(record.warmup),
            threshold: overrides.threshold.unwrap_or(record.threshold.into()),
            spike: overrides
                .spike
                .or(record.spike.map(Into::into))
                .unwrap_or_default(),
            memory: record
                .memory
                .map(|kinds| kinds.into_iter().map(|kind| kind.0).collect()),
        };
        let heir = ancestor.and_then(|ancestor| ancestor.judge().heir(rules.clone()));
        let ancestor = ancestor.filter(|_| heir.is_some());
        let guard = Rc::new(Self {
            id: GuardId(record.id),
            epoch: OnceCell::new(),
            lane,
            name: record.name,
            is_warm_up: record.is_warm_up,
            judge: RefCell::new(Some(Box::new(heir.unwrap_or_else(|| Judge::new(rules))))),
            heirs: RefCell::default(),
            state: RefCell::default(),
        });
        if let Some(ancestor) = ancestor {
            let mut heirs = ancestor.heirs.borrow_mut();
            heirs.retain(|heir| heir.judge.borrow().is_some());
            heirs.push(guard.clone());
        }
        guard
    }

    /// # Panics
    /// After [`Self::finish`], by which time the replay has forgotten the guard's number.
    pub fn judge(&self) -> RefMut<'_, Judge> {
        RefMut::map(self.judge.borrow_mut(), |judge| {
            judge.as_deref_mut().expect("the guard is running")
        })
    }

    pub fn state(&self) -> RefMut<'_, State> {
        RefMut::map(self.state.borrow_mut(), |state| &mut **state)
    }

    pub fn suppress(&self, entry: format::Suppression) {
        self.state().suppressions.add(
            entry.frame,
            entry.reason,
            entry.max.map(Size::bytes),
            entry.origin,
        );
    }

    /// Files the findings that stand, and returns what each is a case of.
    pub fn review(&self, mut findings: Vec<Finding>, symbols: &Symbols) -> Vec<(Place, Fault)> {
        let state = &mut *self.state();
        let mut found = Vec::new();
        findings.retain(|finding| match finding.cause {
            Cause::Allocation { first, .. } if state.docket.count_repeat(finding) => {
                found.extend(
                    state
                        .faults
                        .get(&(finding.place, first.stack))
                        .map(|&fault| (finding.place, fault)),
                );
                false
            }
            _ => true,
        });
        if findings.is_empty() {
            return found;
        }
        let heading = Heading::new(
            &self.name,
            &self.judge(),
            state.watched.clone(),
            state.reach,
        );
        let frames = |stack| symbols.frames(stack);
        let review = heading.review(&findings, &state.suppressions, &frames, |frame| {
            symbols.source(frame)
        });
        state.docket.file(&review, Some(&mut self.judge()));
        for (violation, stack) in review.violations {
            let fault = Fault::of(&violation);
            state
                .faults
                .extend(stack.map(|stack| ((violation.place, stack), fault)));
            found.push((violation.place, fault));
        }
        found
    }

    /// Its report, unless it has nothing to say. `was_recorded` is false where the trace stops first.
    pub fn finish(&self, was_recorded: bool) -> Option<Report> {
        let judge = self.judge.take()?;
        let State {
            watched,
            reach,
            mut notices,
            suppressions,
            docket,
            ..
        } = *self.state.take();
        let heading = Heading::new(&self.name, &judge, watched, reach);
        if self.is_warm_up {
            notices.retain(|notice| notice.kind == NoticeKind::NoSteadyStep);
            return (!notices.is_empty()).then(|| Report {
                notices,
                ..heading.report(&judge, docket, Vec::new())
            });
        }
        if !was_recorded && judge.ended_steps() == 0 && docket.is_empty() {
            return None;
        }
        // These two depend on the options, which may have changed.
        notices.retain(|notice| {
            !matches!(
                notice.kind,
                NoticeKind::NoSteadyStep | NoticeKind::UnusedSuppression
            )
        });
        notices.extend(docket.unused(&suppressions).filter(|_| was_recorded));
        Some(heading.report(&judge, docket, notices))
    }
}
