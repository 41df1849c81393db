//! Plays a trace to the same sessions that a live program's events go to.

mod gaps;
mod guard;
mod overrides;

use std::io::BufRead;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::process::Process;
use super::reader::{Error, Inconsistency, Reader};
use super::snapshot::Snapshot;
use super::symbols::RecordedSymbols;
use super::timeline::{GuardTimeline, Timeline};
use super::workers::{Call, Workers};
use crate::config::Rules;
use crate::config::suppressions::Suppression;
use crate::engine::Alarm;
use crate::model::{
    Block, Check, Ending, Epoch, Exemption, GuardId, Marks, Provenance, Reading, Role, Size,
    StackId, StepId, Worker, signed,
};
use crate::report::NoticeKind;
use crate::session::{
    Audience, Claim, Event, LiveBlock, Lookups, Moment, Repeats, Session, SessionHandle,
    leaks_so_far, review,
};
use crate::trace::format::{self, Record};
use crate::trace::words::Word;
use gaps::Gaps;
use guard::RecordedGuard;
pub(crate) use overrides::Overrides;

/// What is gathered besides the verdicts.
#[derive(Default)]
pub(crate) struct Views {
    pub timeline: Option<Timeline>,
    pub snapshot: Option<Snapshot>,
    /// Its lines go to the process.
    pub workers: Option<Workers>,
}

type Played<T = ()> = Result<T, Inconsistency>;

struct Replay<'a> {
    overrides: Overrides,
    views: &'a mut Views,
    process: Process,
    symbols: RecordedSymbols,
    guards: FxHashMap<GuardId, Rc<RecordedGuard>>,
    epoch: Epoch,
    /// By their numbers. A block in a place that is not known is `None`.
    blocks: FxHashMap<u64, Option<LiveBlock<Rc<RecordedGuard>>>>,
    gaps: Gaps,
}

pub(crate) fn replay(
    input: impl BufRead,
    overrides: Overrides,
    views: &mut Views,
) -> Result<(Process, RecordedSymbols), Error> {
    let (mut reader, header) = Reader::open(input)?;
    let mut replay = Replay {
        overrides,
        views,
        process: Process::new(header),
        symbols: RecordedSymbols::default(),
        guards: FxHashMap::default(),
        epoch: Epoch(0),
        blocks: FxHashMap::default(),
        gaps: Gaps::default(),
    };
    while let Some(record) = reader.next()? {
        replay.play(record).map_err(|cause| reader.damaged(cause))?;
    }
    let mut running: Vec<_> = replay.guards.values().cloned().collect();
    running.sort_by_key(|guard| guard.id);
    running.iter().for_each(|guard| replay.finish(guard, false));

    (replay.gaps.cut, replay.gaps.skipped) = (reader.cut, reader.skipped);
    let is_judged_anew = overrides != Overrides::default();
    replay.gaps.tell(&mut replay.process, is_judged_anew);
    let workers = replay.views.workers.take();
    replay.process.worker_lines = workers.map(Workers::into_lines).unwrap_or_default();
    Ok((replay.process, replay.symbols))
}

impl Replay<'_> {
    fn play(&mut self, record: Record) -> Played {
        match record {
            Record::Frame(frame) => self.symbols.add_frame(frame),
            Record::Stack(stack) => self.symbols.add_stack(&stack)?,
            Record::Guard(guard) => self.start(guard)?,
            Record::Suppression(entry) => self.session(entry.guard, |session| {
                let max = entry.max.map(Size::bytes);
                let entry = Suppression::new(entry.frame, entry.reason, max, entry.origin);
                Arc::make_mut(&mut session.suppressions).0.push(entry);
            })?,
            Record::Watched(format::Watched { guard, sources }) => {
                let sources: Vec<_> = sources
                    .into_iter()
                    .filter_map(|it| self.gaps.source(it))
                    .collect();
                self.send(guard, Event::Watching(&sources))?;
            }
            Record::Rearm { guard } => self.send(guard, Event::Rearmed)?,
            Record::SetUpEnded { guard } => self.send(guard, Event::SetUpEnded)?,
            Record::Devices { guard, devices } => self.send(guard, Event::Measured(&devices))?,
            Record::Begin(begin) => self.begin(begin)?,
            Record::End(end) => self.end(end)?,
            Record::Alloc(alloc) => self.allocate(alloc)?,
            Record::Free(free) => self.free(&free)?,
            Record::FreeOlder(free) => {
                if let Some(place) = self.gaps.needed(free.place) {
                    let block = Block::new(place, free.size.into(), StackId::NONE);
                    LiveBlock::new(block, Epoch(0)).free(self.open(&free.steps));
                }
            }
            Record::Refuse(refuse) => {
                if let Some(place) = self.gaps.needed(refuse.place) {
                    let block = Block::new(place, refuse.size.into(), refuse.stack);
                    self.send(refuse.guard, Event::Requested(refuse.step, &block))?;
                }
            }
            Record::Keepers(searched) => {
                let search = self.symbols.search(&searched)?;
                if let Some(place) = self.gaps.optional(searched.place) {
                    // A step's end has brought its verdict already, but the guard's end is yet to.
                    let (guard, step) = (self.guard(searched.guard)?, searched.step);
                    self.send(guard.id, Event::Searched(step, place, &search))?;
                    guard.searches.borrow_mut().insert(place, (step, search));
                }
            }
            Record::Violation(violation) => self.recorded(violation),
            Record::OutOfMemory { text, .. } => self.process.add_out_of_memory(text),
            Record::Notice(notice) => {
                let kind = self.gaps.optional(notice.kind);
                // These depend on the options, which may have changed.
                let kind = kind.filter(|kind| {
                    !matches!(
                        kind,
                        NoticeKind::NoSteadyStep
                            | NoticeKind::UnusedSuppression
                            | NoticeKind::PossibleLeak
                            | NoticeKind::Growing
                    )
                });
                match kind.map(|kind| kind.saying(notice.message)) {
                    Some(kept) => self.send(notice.guard, Event::Noticed(&kept))?,
                    None => _ = self.guard(notice.guard)?,
                }
            }
            Record::Finish { guard, panicking } => {
                self.gaps.has_unwound |= panicking;
                self.finish(&self.guard(guard)?, true);
            }
            Record::Limit { bytes, dropped } => {
                (self.gaps.limit, self.gaps.dropped) = (Some(bytes.into()), dropped)
            }
            Record::Exit { status, signal } => {
                (self.gaps.exited, self.gaps.status) = (true, status);
                self.process.signal = signal;
            }
        }
        Ok(())
    }

    fn guard(&self, id: GuardId) -> Played<Rc<RecordedGuard>> {
        let missing = || {
            format!(
                "guard {} is not running; a line is missing or out of order",
                id.0
            )
        };
        self.guards.get(&id).cloned().ok_or_else(missing)
    }

    fn session<R>(&self, id: GuardId, work: impl FnOnce(&mut Session) -> R) -> Played<R> {
        let result = self.guard(id)?.drained(work);
        Ok(result.expect("a guard that has ended is not listed"))
    }

    /// Gives a guard's session an event, and reviews its alarms.
    fn send(&mut self, guard: GuardId, event: Event) -> Played {
        let alarms = self.session(guard, |session| session.apply(event))?;
        self.review(&self.guard(guard)?, alarms, Moment::Running);
        Ok(())
    }

    /// A free may name a step whose guard has ended since.
    fn open(
        &self,
        steps: &[format::Step],
    ) -> impl Iterator<Item = (&Rc<RecordedGuard>, StepId)> + Clone {
        let running = |open: &format::Step| Some((self.guards.get(&open.guard)?, open.step));
        steps.iter().filter_map(running)
    }

    fn start(&mut self, record: format::Guard) -> Played {
        if self.guards.contains_key(&record.id) {
            return Err(format!("guard {} starts twice", record.id.0));
        }
        let warm_up = record.after.map(|after| self.guard(after)).transpose()?;
        let (role, given) = match record.is_warm_up {
            true => (Role::WarmUp, Overrides::default()),
            false => (Role::SteadyState, self.overrides),
        };
        // The default of the recorded rule gives way to that of the rule that judges now.
        let threshold = Some(Size::bytes(record.threshold)).filter(|&threshold| {
            record.is_threshold_written || !matches!(record.rule, Word::Known(rule) if Rules::default_threshold(rule) == threshold)
        });
        let rule = given.rule.or_else(|| self.gaps.needed(record.rule));
        let known = |kinds: Vec<_>| {
            kinds
                .into_iter()
                .filter_map(|it| self.gaps.optional(it))
                .collect()
        };
        let rules = Rules {
            rule: rule.unwrap_or_default(),
            warmup: given.warmup.or(record.warmup),
            threshold: given.threshold.or(threshold),
            patience: given.patience.or(record.patience),
            is_adaptive: record.is_adaptive,
            finds_steps: record.finds_steps,
            is_injected: record.is_injected,
            peak: given.peak.or(record.peak.map(Size::bytes)),
            spike: given
                .spike
                .or(record.spike.map(Into::into))
                .unwrap_or_default(),
            memory: record.memory.map(known),
        };
        let inherited = warm_up.as_ref().and_then(|warm_up| warm_up.timeline);
        let timeline = self.views.timeline.as_mut();
        let guard = Rc::new(RecordedGuard {
            id: record.id,
            epoch: Default::default(),
            timeline: timeline
                .and_then(|timeline| timeline.add_guard(&record.name, &rules, inherited)),
            is_judged: rule.is_some(),
            has_leaked: Default::default(),
            cell: Default::default(),
            searches: Default::default(),
        });
        if let Some(workers) = &mut self.views.workers {
            workers.start(record.id, &record.name);
        }
        let session = Session::new(record.name, rules, role, Arc::default());
        guard.start(session, warm_up.as_ref());
        self.guards.insert(record.id, guard);
        Ok(())
    }

    /// Does `work` on the guard's part of the timeline, if there is one.
    fn draw(&mut self, guard: &Rc<RecordedGuard>, work: impl FnOnce(&mut GuardTimeline)) {
        if let (Some(timeline), Some(index)) = (&mut self.views.timeline, guard.timeline) {
            work(&mut timeline.guards[index]);
        }
    }

    fn begin(&mut self, begin: format::Begin) -> Played {
        let guard = self.guard(begin.guard)?;
        guard.epoch.get_or_init(|| {
            self.epoch.0 += 1;
            self.epoch
        });
        let reach = self.gaps.optional(begin.threads).unwrap_or_default();
        let step = self.session(guard.id, |session| session.judge.next_step())?;
        if step != begin.step {
            let (found, expected) = (begin.step.0, step.0);
            return Err(format!(
                "step {found} begins where step {expected} should; a line is missing or repeated"
            ));
        }
        self.send(guard.id, Event::Began(step, reach))?;
        let is_warm = self.session(guard.id, |session| !session.judge.is_judging(step))?;
        self.draw(&guard, |timeline| timeline.begin(is_warm));
        Ok(())
    }

    fn end(&mut self, end: format::End) -> Played {
        let ending = self.gaps.needed(end.how).unwrap_or(Ending::Cancelled);
        let readings = end.readings.into_iter().filter_map(|reading| {
            Some(Reading {
                place: self.gaps.needed(reading.place)?,
                used: reading.used.into(),
                transient: reading.transient.map(Size::bytes),
                most_transient: reading.most_transient.map(Size::bytes),
                allowed: reading.allowed.into(),
            })
        });
        let readings: Vec<_> = readings.collect();
        self.send(
            end.guard,
            Event::Timed(end.step, Duration::from_micros(end.us)),
        )?;
        self.close(&self.guard(end.guard)?, end.step, ending, &readings)
    }

    fn close(
        &mut self,
        guard: &Rc<RecordedGuard>,
        step: StepId,
        ending: Ending,
        readings: &[Reading],
    ) -> Played {
        let (is_open, is_warm) = self.session(guard.id, |it| {
            (it.judge.is_open(step), !it.judge.is_judging(step))
        })?;
        if !is_open {
            return Err(format!(
                "step {} ends but is not open; a line is missing or repeated",
                step.0
            ));
        }
        self.send(guard.id, Event::Ended(step, ending, readings))?;
        if ending != Ending::Discarded {
            self.draw(guard, |timeline| timeline.end(is_warm, readings));
            self.views.snapshot.as_mut().map(Snapshot::step_ended);
            if let Some(workers) = &mut self.views.workers {
                workers.step_ended(guard.id, &self.symbols);
            }
        }
        Ok(())
    }

    fn review(&mut self, guard: &Rc<RecordedGuard>, alarms: Vec<Alarm>, moment: Moment) {
        if guard.is_judged && !alarms.is_empty() {
            let lookups = Lookups {
                symbols: &self.symbols,
                room: |_| None,
                keepers: &|inquiry| guard.keepers(inquiry),
            };
            for (place, key) in review(guard, alarms, (Repeats::Count, moment), lookups).all {
                self.draw(guard, |timeline| match moment {
                    Moment::Running | Moment::Preview => timeline.mark(place, key),
                    Moment::End => timeline.mark_last_step(place, key),
                });
            }
        }
    }

    /// What the live guard said counts only where the replay could not reach its own verdict.
    fn recorded(&mut self, violation: format::Violation) {
        if violation.panics {
            self.gaps.panicked_at = Some(violation.step.0);
        }
        if let Some(guard) = self.guards.get(&violation.guard)
            && violation.check == Word::Known(Check::Leak)
            && self.gaps.limit.is_none()
        {
            guard.has_leaked.set(true);
        }
        let is_known = self
            .gaps
            .needed(violation.check)
            .and(self.gaps.needed(violation.place));
        let is_judged = self
            .guards
            .get(&violation.guard)
            .is_none_or(|it| it.is_judged);
        if self.gaps.limit.is_some() || is_known.is_none() || !is_judged {
            self.process.add_recorded(violation.text);
        }
    }

    fn allocate(&mut self, alloc: format::Alloc) -> Played {
        let number = alloc.block;
        if self.blocks.insert(number, None).is_some() {
            return Err(format!("block {number} is allocated twice"));
        }
        let Some(place) = self.gaps.needed(alloc.place) else {
            return Ok(());
        };
        let mut block = Block::new(place, alloc.size.into(), alloc.stack);
        block.marks = Marks {
            captured: alloc.captured,
            refilled: alloc.refilled,
            shrunk: alloc.shrunk,
            allowed: !alloc.allowed.is_empty(),
            ..Marks::default()
        };
        let mut live = LiveBlock::<Rc<RecordedGuard>>::new(block, self.epoch);
        for open in alloc.steps {
            let (guard, step) = (self.guard(open.guard)?, open.step);
            if live.counted_by().any(|(it, _)| it.id == guard.id) {
                return Err(format!("block {number} is in two steps of one guard"));
            }
            let worker = open.thread.map(|thread| Worker {
                number: thread.id,
                name: thread.name.map(Into::into),
            });
            let (worker, label) = (worker.as_ref(), alloc.label.as_deref());
            let provenance = Provenance { worker, label };
            match guard.with_cell(|it| it.allocate(step, &block, None, provenance)) {
                Some(claim) => live.add(&guard, claim),
                // Only `no_leak` counts what is allocated between steps.
                None if step == StepId::BETWEEN => continue,
                None => {
                    return Err(format!(
                        "step {} is not open; a line is missing or out of order",
                        step.0
                    ));
                }
            }
            self.draw(&guard, |timeline| timeline.allocate(&block));
            if let Some(workers) = &mut self.views.workers {
                workers.note(guard.id, Call::Allocation, &block, worker.is_some());
            }
        }
        for format::Allowed { guard, reason } in alloc.allowed {
            let (guard, reason, limit) = (self.guard(guard)?, reason.into(), None);
            let claim =
                guard.with_cell(|it| it.allow(&Arc::new(Exemption { reason, limit }), &block));
            claim.into_iter().for_each(|claim| live.add(&guard, claim));
            self.draw(&guard, |timeline| timeline.allow(place, signed(block.size)));
        }
        if let Some(snapshot) = &mut self.views.snapshot {
            snapshot.allocate(number, alloc.address, &block, alloc.us);
        }
        self.blocks.insert(number, Some(live));
        Ok(())
    }

    fn free(&mut self, free: &format::Free) -> Played {
        let number = free.block;
        let not_live =
            || format!("block {number} is freed but not live; a line is missing or repeated");
        let Some(live) = self.blocks.remove(&number).ok_or_else(not_live)? else {
            return Ok(());
        };
        live.free(self.open(&free.steps));
        for (guard, claim) in &live.claims {
            self.draw(guard, |timeline| match claim {
                Claim::Counted(_) => timeline.free(&live.block),
                Claim::Allowed(_) => timeline.allow(live.block.place, -signed(live.block.size)),
            });
        }
        if let Some(workers) = &mut self.views.workers {
            for (guard, _) in live.counted_by() {
                workers.note(guard.id, Call::Free, &live.block, free.by_worker);
            }
        }
        if let Some(snapshot) = &mut self.views.snapshot {
            snapshot.free(number, free.us);
        }
        Ok(())
    }

    /// Where a trace stops before its guard did, growth may yet have ended, and so gets no verdict.
    fn note_growth(&mut self, guard: &Rc<RecordedGuard>) {
        let lookups = Lookups {
            symbols: &self.symbols,
            room: |_| None,
            keepers: &|_| None,
        };
        let leaks = leaks_so_far(guard, Moment::Preview, lookups);
        self.gaps.growing.extend(leaks.into_iter().take(1));
    }

    /// Adds the guard's report, unless it has nothing to say. `was_recorded` is false where the
    /// trace stops before the guard did.
    fn finish(&mut self, guard: &Rc<RecordedGuard>, was_recorded: bool) {
        let state = guard.drained(|it| (it.judge.open_steps(), it.judge.role()));
        let Some((open, role)) = state else { return };
        for step in open {
            let _ = self.close(guard, step, Ending::Cancelled, &[]);
        }
        if was_recorded || guard.has_leaked.get() || self.gaps.reaches_the_exit() {
            let alarms = guard.drained(|it| it.last_alarms()).unwrap_or_default();
            self.review(guard, alarms, Moment::End);
        } else if guard.is_judged && !self.gaps.exited {
            self.note_growth(guard);
        }
        self.guards.remove(&guard.id);
        let report = guard.finish(Audience::Reader, &self.symbols);
        let Some(mut report) = report.filter(|_| guard.is_judged) else {
            return;
        };
        report.notices.retain(|notice| match role {
            Role::WarmUp => was_recorded && notice.kind == NoticeKind::NoSteadyStep,
            Role::SteadyState => was_recorded || notice.kind != NoticeKind::UnusedSuppression,
        });
        let has_news = match role {
            Role::WarmUp => !report.notices.is_empty(),
            Role::SteadyState => was_recorded || report.steps > 0 || !report.violations.is_empty(),
        };
        if has_news {
            self.process.add(report);
        }
    }
}
