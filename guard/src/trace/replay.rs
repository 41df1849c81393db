//! Plays a trace to the engine, as `scope` does with a live program's events.

mod gaps;
mod guard;
mod symbols;

use std::io::BufRead;
use std::num::NonZeroU64;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::format::{self, How, Record};
use super::process::Process;
use super::reader::{Error, Reader};
use super::snapshot::Snapshot;
use super::timeline::Timeline;
use crate::engine::{Block, Entry, Epoch, Finding, Marks, Reading, StackId, StepId, Worker};
use crate::{Notice, Rule, Size, Spike};
use gaps::Gaps;
use guard::Guard;
pub(crate) use symbols::Symbols;

/// Options that replace the recorded ones.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Overrides {
    pub rule: Option<Rule>,
    pub warmup: Option<u64>,
    pub threshold: Option<Size>,
    pub spike: Option<Spike>,
}

/// What is gathered besides the verdicts.
#[derive(Default)]
pub(crate) struct Views {
    pub timeline: Option<Timeline>,
    pub snapshot: Option<Snapshot>,
}

/// What is wrong with a record that is well formed but cannot follow those before it.
type Damage = String;

struct Replay<'a> {
    overrides: Overrides,
    views: &'a mut Views,
    process: Process,
    symbols: Symbols,
    guards: FxHashMap<u64, Rc<Guard>>,
    epoch: Epoch,
    blocks: FxHashMap<u64, Entry<Rc<Guard>>>,
    gaps: Gaps,
}

pub(crate) fn replay(
    input: impl BufRead,
    overrides: Overrides,
    views: &mut Views,
) -> Result<(Process, Symbols), Error> {
    let (mut reader, header) = Reader::open(input)?;
    let mut replay = Replay {
        overrides,
        views,
        process: Process::new(header),
        symbols: Symbols::default(),
        guards: FxHashMap::default(),
        epoch: Epoch(0),
        blocks: FxHashMap::default(),
        gaps: Gaps::default(),
    };
    while let Some(record) = reader.next()? {
        replay
            .play(record)
            .map_err(|damage| reader.damaged(damage))?;
    }
    replay.end_the_rest();

    let Replay {
        mut process,
        symbols,
        gaps,
        ..
    } = replay;
    let gaps = Gaps {
        cut: reader.cut,
        skipped: reader.skipped,
        ..gaps
    };
    gaps.tell(&mut process, overrides != Overrides::default());
    Ok((process, symbols))
}

impl Replay<'_> {
    fn play(&mut self, record: Record) -> Result<(), Damage> {
        match record {
            Record::Frame(frame) => self.symbols.add_frame(frame),
            Record::Stack(stack) => self.symbols.add_stack(&stack)?,
            Record::Guard(guard) => self.start(guard)?,
            Record::Suppression(entry) => self.guard(entry.guard)?.suppress(entry),
            Record::Watched(watched) => {
                self.guard(watched.guard)?.state().watched =
                    watched.sources.into_iter().map(Into::into).collect();
            }
            Record::Rearm { guard } => self.guard(guard)?.judge().rearm(),
            Record::Begin(begin) => self.begin(&begin)?,
            Record::End(end) => self.end(end)?,
            Record::Alloc(alloc) => self.allocate(alloc)?,
            Record::Free(free) => self.free(&free)?,
            Record::FreeOlder(free) => {
                Entry::from_before(free.place.0, free.size.into()).release(self.open(&free.steps));
            }
            Record::Refuse(refuse) => {
                let (guard, block) = (
                    self.guard(refuse.guard)?,
                    self.block(refuse.place.0, refuse.size, refuse.stack),
                );
                let finding = guard.judge().refuse(StepId(refuse.step), &block);
                self.rule_on(&guard, finding.into_iter().collect());
            }
            // Before the limit, the replay has reached its own verdict.
            Record::Violation(violation) => {
                if violation.panics {
                    self.gaps.panicked_at = Some(violation.step);
                }
                if self.gaps.limit.is_some() {
                    self.process.add_recorded(violation.text);
                }
            }
            Record::OutOfMemory { text, .. } => self.process.add_out_of_memory(text),
            Record::Notice(notice) => {
                self.guard(notice.guard)?.state().notices.push(Notice {
                    kind: notice.kind.0,
                    message: notice.message,
                });
            }
            Record::Finish { guard } => self.finish(&*self.guard(guard)?, true),
            Record::Limit { bytes, dropped } => {
                (self.gaps.limit, self.gaps.dropped) = (Some(bytes.into()), dropped)
            }
            Record::Exit {} => self.gaps.exited = true,
        }
        Ok(())
    }

    fn guard(&self, id: u64) -> Result<Rc<Guard>, Damage> {
        let guard = self.guards.get(&id).cloned();
        guard.ok_or_else(|| format!("guard {id} is not running; a line is missing or out of order"))
    }

    /// A free may name a step whose guard has ended since.
    fn open(&self, steps: &[format::Step]) -> impl Iterator<Item = (&Rc<Guard>, StepId)> + Clone {
        steps
            .iter()
            .filter_map(|open| Some((self.guards.get(&open.guard)?, StepId(open.step))))
    }

    fn block(&self, place: crate::Place, size: u64, stack: u32) -> Block {
        Block {
            place,
            size: size.into(),
            stack: StackId(stack),
            marks: Marks::default(),
            epoch: self.epoch,
        }
    }

    fn start(&mut self, record: format::Guard) -> Result<(), Damage> {
        let id = record.id;
        if self.guards.contains_key(&id) {
            return Err(format!("guard {id} starts twice"));
        }
        let ancestor = record.after.map(|after| self.guard(after)).transpose()?;
        let lane = self.views.timeline.as_mut().and_then(|timeline| {
            timeline.lane(
                &record.name,
                ancestor.as_ref().and_then(|ancestor| ancestor.lane),
            )
        });
        self.guards.insert(
            id,
            Guard::start(record, self.overrides, ancestor.as_deref(), lane),
        );

        Ok(())
    }

    /// Does `work` on the guard's part of the timeline, if there is one.
    fn draw(&mut self, guard: &Guard, work: impl FnOnce(&mut super::timeline::Lane)) {
        if let (Some(timeline), Some(lane)) = (&mut self.views.timeline, guard.lane) {
            work(&mut timeline.lanes[lane]);
        }
    }

    fn begin(&mut self, begin: &format::Begin) -> Result<(), Damage> {
        let guard = self.guard(begin.guard)?;
        guard.epoch.get_or_init(|| {
            self.epoch.0 += 1;
            self.epoch
        });
        let step = guard.judge().begin();
        if step.0 != begin.step {
            return Err(format!(
                "step {} begins where step {} should; a line is missing or repeated",
                begin.step, step.0
            ));
        }
        let is_warm = !guard.judge().is_judging(step);
        let mut state = guard.state();
        state.open.insert(step, is_warm);
        state.reach = state.reach.max(begin.threads.0);
        self.draw(&guard, |lane| lane.begin(is_warm));
        Ok(())
    }

    fn end(&mut self, end: format::End) -> Result<(), Damage> {
        let guard = self.guard(end.guard)?;
        let readings = end.readings.iter().map(|reading| Reading {
            place: reading.place.0,
            used: reading.used.into(),
            transient: reading.transient.map(Size::bytes),
            allowed: reading.allowed.into(),
        });
        self.close(
            &guard,
            StepId(end.step),
            end.how,
            &readings.collect::<Vec<_>>(),
        )
    }

    fn close(
        &mut self,
        guard: &Guard,
        step: StepId,
        how: How,
        readings: &[Reading],
    ) -> Result<(), Damage> {
        let Some(is_warm) = guard.state().open.remove(&step) else {
            return Err(format!(
                "step {} ends but is not open; a line is missing or repeated",
                step.0
            ));
        };
        let findings = match how {
            How::Ended => guard.judge().end(step, readings),
            How::Cancelled | How::Discarded => guard.judge().abandon(step),
        };
        if how != How::Discarded {
            self.rule_on(guard, findings);
            self.draw(guard, |lane| lane.end(is_warm, readings));
            if let Some(snapshot) = &mut self.views.snapshot {
                snapshot.step_ended();
            }
        }
        Ok(())
    }

    fn rule_on(&mut self, guard: &Guard, findings: Vec<Finding>) {
        if !findings.is_empty() {
            for (place, fault) in guard.review(findings, &self.symbols) {
                self.draw(guard, |lane| lane.mark(place, fault));
            }
        }
    }

    fn allocate(&mut self, alloc: format::Alloc) -> Result<(), Damage> {
        if self.blocks.contains_key(&alloc.block) {
            return Err(format!("block {} is allocated twice", alloc.block));
        }
        let format::Alloc {
            captured,
            refilled,
            shrunk,
            ..
        } = alloc;
        let marks = Marks {
            captured,
            refilled,
            shrunk,
            allowed: !alloc.allowed.is_empty(),
        };
        let block = Block {
            marks,
            ..self.block(alloc.place.0, alloc.size, alloc.stack)
        };
        let mut claims = SmallVec::<[(Rc<Guard>, _); 1]>::new();
        for format::Step {
            guard,
            step,
            thread,
        } in alloc.steps
        {
            let guard = self.guard(guard)?;
            if claims.iter().any(|(earlier, _)| earlier.id == guard.id) {
                return Err(format!(
                    "block {} is in two steps of one guard",
                    alloc.block
                ));
            }
            let worker = thread.map(|thread| Worker {
                number: thread.id,
                name: thread.name.map(Into::into),
            });
            let claim = guard
                .judge()
                .allocate(StepId(step), &block, worker.as_ref());
            let claim = claim.ok_or_else(|| {
                format!("step {step} is not open; a line is missing or out of order")
            })?;
            self.draw(&guard, |lane| lane.allocate(&block));
            claims.push((guard, claim));
        }
        for allowed in alloc.allowed {
            self.guard(allowed.guard)?
                .judge()
                .allow(&allowed.reason.into(), &block);
        }
        if let Some(snapshot) = &mut self.views.snapshot {
            snapshot.allocate(alloc.block, alloc.address, &block, alloc.us);
        }
        self.blocks.insert(
            alloc.block,
            Entry {
                block,
                claims,
                number: NonZeroU64::new(alloc.block),
            },
        );
        Ok(())
    }

    fn free(&mut self, free: &format::Free) -> Result<(), Damage> {
        let Some(entry) = self.blocks.remove(&free.block) else {
            return Err(format!(
                "block {} is freed but not live; a line is missing or repeated",
                free.block
            ));
        };
        entry.release(self.open(&free.steps));
        for (guard, _) in &entry.claims {
            self.draw(guard, |lane| lane.free(&entry.block));
        }
        if let Some(snapshot) = &mut self.views.snapshot {
            snapshot.free(free.block, free.us);
        }
        Ok(())
    }

    fn finish(&mut self, guard: &Guard, was_recorded: bool) {
        let open: Vec<StepId> = guard.state().open.keys().copied().collect();
        for step in open {
            let _ = self.close(guard, step, How::Cancelled, &[]);
        }
        self.guards.remove(&guard.id.0);
        if let Some(report) = guard.finish(was_recorded) {
            self.process.add(report);
        }
    }

    /// Ends the guards that the trace leaves running.
    fn end_the_rest(&mut self) {
        let mut guards: Vec<_> = self.guards.values().cloned().collect();
        guards.sort_by_key(|guard| guard.id);
        guards.iter().for_each(|guard| self.finish(guard, false));
    }
}
