//! The one place where the live guard announces its events. They go to `GPU_GUARD_TRACE`.
//!
//! A replay must see events in the order in which the judges did, so whoever tells a judge anything
//! takes a [`turn`] first, before any guard's lock. With no trace, that is one relaxed load.
//!
//! A [`Turn`] only buffers, and is safe inside the global allocator and the driver's callbacks. The
//! free functions look up symbols and print: call them outside those, with no lock held.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

use rustc_hash::FxHashMap;

use super::audience::{Audience, Visitor};
use super::books::Entry;
use super::core::{Core, Role};
use super::emit;
use super::step::Ending;
use crate::config::environment;
use crate::engine::{Block, GuardId, Reading, Seat, StepId};
use crate::report::text::Ink;
use crate::sync::{Lock, Locked, Sight};
use crate::trace::format::{self, How, Record, Steps, clip};
use crate::trace::words::{Headroom, Word};
use crate::trace::writer::{DEFAULT_LIMIT, Writer};
use crate::{Memory, OnViolation, Reach, Report, Source, Violation, stack};

static TRACING: AtomicBool = AtomicBool::new(false);
static JOURNAL: Lock<Option<Journal>> = Lock::new(None);

struct Journal {
    writer: Writer,
    blocks: u64,
    /// What each live guard was last said to watch.
    watched: FxHashMap<GuardId, Vec<Source>>,
}

/// Starts the trace, if the environment asks for one, before the first guard.
pub(super) fn open() {
    static OPENED: Once = Once::new();
    let mut failure = None;
    OPENED.call_once(|| {
        let Ok(environment) = environment::get() else { return };
        let Some(folder) = &environment.trace else { return };
        match Writer::create(folder, environment.trace_limit.unwrap_or(DEFAULT_LIMIT)) {
            Ok(writer) => {
                *JOURNAL.lock() = Some(Journal { writer, blocks: 0, watched: FxHashMap::default() });
                TRACING.store(true, Relaxed);
            }
            Err(error) => {
                failure = Some(format!(
                    "cannot write a trace in {} (`GPU_GUARD_TRACE`): {error}. The guard carries on without one",
                    folder.display()
                ));
            }
        }
    });
    failure.inspect(|failure| warn(failure));
}

fn warn(text: &str) {
    emit::write(format_args!(
        "{} {text}",
        emit::palette().paint(Ink::Warning, "gpu-guard: warning:")
    ));
}

/// The right to record. While it is held, no other thread tells a judge anything.
pub(super) struct Turn(Option<Locked<'static, Option<Journal>>>);

#[inline]
pub(super) fn turn() -> Turn {
    Turn(is_open().then(|| JOURNAL.lock()))
}

#[inline]
pub(super) fn is_open() -> bool {
    TRACING.load(Relaxed)
}

impl Turn {
    #[inline]
    fn with<R>(&mut self, record: impl FnOnce(&mut Journal) -> R) -> Option<R> {
        self.0
            .as_mut()?
            .as_mut()
            .filter(|journal| journal.writer.is_recording())
            .map(record)
    }

    /// `ancestor` is the `#[warm_up]` that the guard carries on from.
    pub fn guard_started(&mut self, guard: &Core, ancestor: Option<GuardId>) {
        self.with(|journal| journal.guard_started(guard, ancestor));
    }

    pub fn rearmed(&mut self, guard: &Core) {
        self.with(|journal| journal.writer.push(&Record::Rearm { guard: guard.id.0 }));
    }

    #[inline]
    pub fn step_began(&mut self, guard: &Core, step: StepId, reach: Reach) {
        self.with(|journal| journal.step_began(guard, step, reach));
    }

    #[inline]
    pub fn step_closed(
        &mut self,
        guard: &Core,
        step: StepId,
        ending: Ending,
        readings: &[Reading],
    ) {
        self.with(|journal| journal.step_closed(guard, step, ending, readings));
    }

    /// Gives the entry its number in the trace.
    #[inline]
    pub fn allocated(
        &mut self,
        address: u64,
        entry: &mut Entry,
        allowed: &[(GuardId, Arc<str>)],
        audience: Audience,
    ) {
        self.with(|journal| journal.allocated(address, entry, allowed, audience));
    }

    #[inline]
    pub fn freed(&mut self, entry: &Entry, audience: Audience) {
        self.with(|journal| journal.freed(entry, audience));
    }

    /// The wrapper is about to fail an allocation, unless a suppression excuses it.
    pub fn refusing(&mut self, guard: &Core, step: StepId, block: &Block) {
        self.with(|journal| {
            journal.note_sources(guard);
            let (place, size, stack) = (
                Word(block.place),
                block.size.get(),
                journal.writer.mention(block.stack),
            );
            let refuse = format::Refuse {
                guard: guard.id.0,
                step: step.0,
                place,
                size,
                stack,
            };
            journal.writer.push(&Record::Refuse(refuse));
        });
    }
}

impl Journal {
    fn guard_started(&mut self, guard: &Core, ancestor: Option<GuardId>) {
        let rules = &guard.settings.rules;
        self.writer.push(&Record::Guard(format::Guard {
            id: guard.id.0,
            name: clip(&guard.settings.name),
            rule: Word(rules.rule),
            warmup: rules.warmup,
            threshold: rules.threshold.get(),
            spike: Headroom::of(rules.spike),
            memory: rules
                .memory
                .as_ref()
                .map(|kinds| kinds.iter().copied().map(Word).collect()),
            is_warm_up: guard.role == Role::WarmUp,
            after: ancestor.map(|ancestor| ancestor.0),
        }));
        for entry in guard.settings.suppressions.entries() {
            self.writer.push(&Record::Suppression(format::Suppression {
                guard: guard.id.0,
                frame: clip(&entry.frame),
                reason: clip(&entry.reason),
                max: entry.max.map(|max| max.get()),
                origin: clip(&entry.origin),
            }));
        }
    }

    fn note_sources(&mut self, guard: &Core) {
        let (now, before) = (guard.watched(), self.watched.entry(guard.id).or_default());
        if now != *before {
            let sources = now.iter().map(Into::into).collect();
            *before = now;
            self.writer.push(&Record::Watched(format::Watched {
                guard: guard.id.0,
                sources,
            }));
        }
    }

    #[cold]
    fn step_began(&mut self, guard: &Core, step: StepId, reach: Reach) {
        let us = self.writer.microseconds();
        self.writer.push(&Record::Begin(format::Begin {
            guard: guard.id.0,
            step: step.0,
            threads: Word(reach),
            us,
        }));
    }

    #[cold]
    fn step_closed(&mut self, guard: &Core, step: StepId, ending: Ending, readings: &[Reading]) {
        self.note_sources(guard);
        let readings = readings.iter().map(|reading| format::Reading {
            place: Word(reading.place),
            used: reading.used.get(),
            transient: reading.transient.map(|size| size.get()),
            allowed: reading.allowed.get(),
        });
        let how = match ending {
            Ending::Ended => How::Ended,
            Ending::Cancelled => How::Cancelled,
            Ending::Discarded => How::Discarded,
        };
        let (readings, us) = (readings.collect(), self.writer.microseconds());
        self.writer.push(&Record::End(format::End {
            guard: guard.id.0,
            step: step.0,
            how,
            readings,
            us,
        }));
    }

    #[cold]
    fn allocated(
        &mut self,
        address: u64,
        entry: &mut Entry,
        allowed: &[(GuardId, Arc<str>)],
        audience: Audience,
    ) {
        let Block {
            place,
            size,
            stack,
            marks,
            ..
        } = entry.block;
        // Outside steps, the heap's traffic would fill the file and explain nothing.
        if entry.claims.is_empty() && allowed.is_empty() && place.memory == Memory::Heap {
            return;
        }
        self.blocks += 1;
        entry.number = NonZeroU64::new(self.blocks);
        let steps = entry.claims.iter().map(|(guard, claim)| {
            let visit = audience
                .visits()
                .find(|(judging, ..)| judging.id == guard.id);
            let thread =
                visit
                    .and_then(|(.., visitor)| visitor)
                    .map(|Visitor { worker, .. }| format::Thread {
                        id: worker.number,
                        name: worker.name.as_deref().map(clip),
                    });
            format::Step {
                guard: guard.id.0,
                step: claim.step.0,
                thread,
            }
        });
        let allowed = allowed.iter().map(|(guard, reason)| format::Allowed {
            guard: guard.0,
            reason: clip(reason),
        });
        let alloc = format::Alloc {
            block: self.blocks,
            place: Word(place),
            address,
            size: size.get(),
            stack: self.writer.mention(stack),
            steps: steps.collect(),
            allowed: allowed.collect(),
            captured: marks.captured,
            refilled: marks.refilled,
            shrunk: marks.shrunk,
            us: self.writer.microseconds(),
        };
        self.writer.push(&Record::Alloc(alloc));
    }

    #[cold]
    fn freed(&mut self, entry: &Entry, audience: Audience) {
        let Block {
            place, size, epoch, ..
        } = entry.block;
        let concerned = audience
            .steps()
            .filter(|(guard, _)| entry.number.is_some() || epoch < guard.epoch());
        let steps: Steps = concerned
            .map(|(guard, step)| format::Step {
                guard: guard.id.0,
                step: step.0,
                thread: None,
            })
            .collect();
        let record = match entry.number {
            Some(block) => Record::Free(format::Free {
                block: block.get(),
                steps,
                us: self.writer.microseconds(),
            }),
            None if steps.is_empty() => return,
            None => Record::FreeOlder(format::FreeOlder {
                place: Word(place),
                size: size.get(),
                steps,
            }),
        };
        self.writer.push(&record);
    }
}

/// Puts all that has happened in the file, and then does `last` before anything else can happen.
#[cold]
fn write_out(last: impl FnOnce(&mut Writer)) {
    let _quiet = Sight::FreesOnly.limit();
    let mut named = Vec::<(_, Arc<[_]>)>::new();
    let warning = loop {
        let mut locked = JOURNAL.lock();
        let Some(Journal { writer, .. }) = &mut *locked else {
            return;
        };
        named
            .iter()
            .for_each(|(stack, frames)| writer.name(*stack, frames));
        let unnamed = writer.unnamed();
        if unnamed.is_empty() {
            writer.write_buffer();
            last(writer);
            break writer.take_warning();
        }
        // The symboliser has a lock of its own, under which it frees.
        drop(locked);
        named = unnamed
            .into_iter()
            .map(|id| (id, stack::frames(id)))
            .collect();
    };
    warning.inspect(|warning| warn(warning));
}

/// A step has ended, or a panic may follow.
#[inline]
pub(super) fn catch_up() {
    if TRACING.load(Relaxed) {
        write_out(|_| {});
    }
}

pub(super) fn violation(guard: &Core, violation: &Violation) {
    if !TRACING.load(Relaxed) {
        return;
    }
    let location = violation.location();
    let record = Record::Violation(format::Violation {
        guard: guard.id.0,
        check: Word(violation.check),
        step: violation.step,
        place: Word(violation.place),
        bytes: violation.bytes.get(),
        file: location.and_then(|frame| Some(clip(&frame.file.as_ref()?.to_string_lossy()))),
        line: location.and_then(|frame| frame.line),
        text: clip(&violation.to_string()),
        panics: guard.settings.on_violation == OnViolation::Panic,
    });
    write_out(|writer| writer.write_verdict(&record));
}

pub(super) fn out_of_memory(guard: &Core, step: StepId, text: &str) {
    if TRACING.load(Relaxed) {
        let record = Record::OutOfMemory {
            guard: guard.id.0,
            step: step.0,
            text: clip(text),
        };
        write_out(|writer| writer.write_verdict(&record));
    }
}

pub(super) fn guard_ended(guard: &Core, report: &Report) {
    turn().with(|journal| {
        journal.note_sources(guard);
        journal.watched.remove(&guard.id);
        for notice in &report.notices {
            let (kind, message) = (Word(notice.kind), clip(&notice.message));
            journal.writer.push(&Record::Notice(format::Notice {
                guard: guard.id.0,
                kind,
                message,
            }));
        }
        journal.writer.push(&Record::Finish { guard: guard.id.0 });
    });
    catch_up();
}

pub(super) fn process_ending() {
    if TRACING.load(Relaxed) {
        write_out(Writer::close);
    }
}
