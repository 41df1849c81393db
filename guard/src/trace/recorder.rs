//! Turns a live guard's events into records. This only buffers, so it is safe inside the global
//! allocator and the driver's callbacks, but for a search for keepers.

use std::cell::Cell;
use std::num::NonZeroU64;

use super::format::{self, Record, Steps, clip};
use super::words::Headroom;
use super::words::Word::Known;
use super::writer::Writer;
use crate::config::Rules;
use crate::model::{GuardId, Keeper, Memory, Role, Search, Size, StepId, Worker};
use crate::report::{Notice, Violation};
use crate::session::{Claim, Event, LiveBlock, Session, SessionHandle};
use crate::stack::ProgramSymbols;

thread_local! {
    /// It has no destructor, so it can be read for as long as its thread frees memory.
    static HAS_BEGUN_A_STEP: Cell<bool> = const { Cell::new(false) };
}

impl Writer {
    /// `after` is the `#[warm_up]` that the guard carries on from.
    pub fn guard_started(&mut self, guard: GuardId, session: &Session, after: Option<GuardId>) {
        let rules = session.judge.rules();
        let kinds = rules.memory.clone();
        self.push(&Record::Guard(format::Guard {
            id: guard,
            name: clip(&session.name),
            rule: Known(rules.rule),
            warmup: rules.warmup,
            threshold: rules.threshold().get(),
            is_threshold_written: rules.threshold == Some(Rules::default_threshold(rules.rule)),
            spike: Headroom::of(rules.spike),
            patience: rules.patience,
            is_adaptive: rules.is_adaptive,
            finds_steps: rules.finds_steps,
            is_injected: rules.is_injected,
            peak: rules.peak.map(Size::get),
            memory: kinds.map(|kinds| kinds.into_iter().map(Known).collect()),
            is_warm_up: session.judge.role() == Role::WarmUp,
            after,
        }));
        for entry in session.suppressions.entries() {
            self.push(&Record::Suppression(format::Suppression {
                guard,
                frame: clip(&entry.frame),
                reason: clip(&entry.reason),
                max: entry.max.map(Size::get),
                origin: clip(&entry.origin),
            }));
        }
    }

    /// Records an event that concerns one guard alone. Write the buffer before a search for keepers.
    #[cold]
    pub fn record(&mut self, guard: GuardId, event: Event) {
        let us = self.microseconds();
        let record = match event {
            Event::Began(step, reach) => {
                HAS_BEGUN_A_STEP.set(true);
                let threads = Known(reach);
                Record::Begin(format::Begin {
                    guard,
                    step,
                    threads,
                    us,
                })
            }
            Event::Ended(step, ending, readings) => {
                let readings = readings.iter().map(|reading| format::Reading {
                    place: Known(reading.place),
                    used: reading.used.get(),
                    transient: reading.transient.map(Size::get),
                    most_transient: reading.most_transient.map(Size::get),
                    allowed: reading.allowed.get(),
                });
                let (how, readings) = (Known(ending), readings.collect());
                Record::End(format::End {
                    guard,
                    step,
                    how,
                    readings,
                    us,
                })
            }
            Event::Requested(step, block) => Record::Refuse(format::Refuse {
                guard,
                step,
                place: Known(block.place),
                size: block.size.get(),
                stack: self.mention(block.stack),
            }),
            Event::Rearmed => Record::Rearm { guard },
            Event::SetUpEnded => Record::SetUpEnded { guard },
            Event::Measured(devices) => Record::Devices {
                guard,
                devices: devices.to_vec(),
            },
            Event::Watching(sources) => {
                let sources = sources.iter().map(Into::into).collect();
                Record::Watched(format::Watched { guard, sources })
            }
            Event::Searched(step, place, search) => {
                let (keepers, refused) = match search {
                    Search::Found(keepers) => (&keepers[..], None),
                    Search::Refused(reason) => (&[][..], Some(clip(reason))),
                };
                let (place, found) = (
                    Known(place),
                    keepers.iter().map(|it| self.found(it)).collect(),
                );
                Record::Keepers(format::Searched {
                    guard,
                    step,
                    place,
                    found,
                    refused,
                })
            }
            // A block has one record for all its guards, a step's end has the time, and notices are recorded at the guard's end.
            Event::Allocated(..)
            | Event::Allowed(..)
            | Event::Freed(..)
            | Event::FreedOlder(..)
            | Event::Timed(..)
            | Event::Noticed(_) => return,
        };
        self.push(&record);
    }

    fn found(&mut self, keeper: &Keeper) -> format::Found {
        let largest = keeper.largest.as_ref();
        format::Found {
            kind: Known(keeper.kind),
            steps: keeper.steps,
            bytes: keeper.bytes.get(),
            shared: keeper.shared.get(),
            lines: keeper.lines,
            largest: largest
                .map(|it| (self.write_frame(&it.frame, &ProgramSymbols), it.bytes.get())),
            frames: keeper
                .frames
                .iter()
                .map(|it| self.write_frame(it, &ProgramSymbols))
                .collect(),
        }
    }

    /// Gives the block its number in the trace. `origin` gives a guard's step, and the allocating
    /// thread unless that is the step's own.
    #[cold]
    pub fn allocated<'a>(
        &mut self,
        (address, label): (u64, Option<&str>),
        live: &mut LiveBlock<impl SessionHandle>,
        origin: impl Fn(GuardId) -> Option<(StepId, Option<&'a Worker>)>,
    ) {
        let block = live.block;
        // Outside steps, the heap's traffic would fill the file and explain nothing.
        if live.claims.is_empty() && block.place.memory == Memory::Heap {
            return;
        }
        self.blocks += 1;
        live.number = NonZeroU64::new(self.blocks);
        let steps = live.counted_by().filter_map(|(guard, _)| {
            let (step, worker) = origin(guard.id())?;
            let thread = worker.map(|worker| format::Thread {
                id: worker.number,
                name: worker.name.as_deref().map(clip),
            });
            let guard = guard.id();
            Some(format::Step {
                guard,
                step,
                thread,
            })
        });
        let allowed = live.claims.iter().filter_map(|(guard, claim)| match claim {
            Claim::Counted(_) => None,
            Claim::Allowed(exemption) => Some(format::Allowed {
                guard: guard.id(),
                reason: clip(&exemption.reason),
            }),
        });
        let alloc = format::Alloc {
            block: self.blocks,
            place: Known(block.place),
            address,
            size: block.size.get(),
            stack: self.mention(block.stack),
            steps: steps.collect(),
            allowed: allowed.collect(),
            captured: block.marks.captured,
            refilled: block.marks.refilled,
            shrunk: block.marks.shrunk,
            label: label.map(clip),
            us: self.microseconds(),
        };
        self.push(&Record::Alloc(alloc));
    }

    #[cold]
    pub fn freed<'a, H: SessionHandle + 'a>(
        &mut self,
        live: &LiveBlock<H>,
        during: impl Iterator<Item = (&'a H, StepId)>,
    ) {
        let concerned =
            during.filter(|(guard, _)| live.number.is_some() || live.epoch < guard.epoch());
        let steps = concerned.map(|(guard, step)| format::Step {
            guard: guard.id(),
            step,
            thread: None,
        });
        let (steps, us): (Steps, _) = (steps.collect(), self.microseconds());
        let (place, size) = (Known(live.block.place), live.block.size.get());
        self.push(&match live.number.map(NonZeroU64::get) {
            Some(block) => Record::Free(format::Free {
                block,
                steps,
                by_worker: !HAS_BEGUN_A_STEP.get(),
                us,
            }),
            None if steps.is_empty() => return,
            None => Record::FreeOlder(format::FreeOlder { place, size, steps }),
        });
    }

    pub fn guard_ended(&mut self, guard: GuardId, notices: &[Notice]) {
        for notice in notices {
            let (kind, message) = (Known(notice.kind), clip(&notice.message));
            self.push(&Record::Notice(format::Notice {
                guard,
                kind,
                message,
            }));
        }
        let panicking = std::thread::panicking();
        self.push(&Record::Finish { guard, panicking });
    }
}

impl Record {
    pub fn violation(guard: GuardId, violation: &Violation, panics: bool) -> Self {
        let location = violation.location();
        Self::Violation(format::Violation {
            guard,
            check: Known(violation.check),
            step: StepId(violation.step),
            place: Known(violation.place),
            bytes: violation.bytes.get(),
            file: location.and_then(|frame| Some(clip(&frame.file.as_ref()?.to_string_lossy()))),
            line: location.and_then(|frame| frame.line),
            text: clip(&violation.to_string()),
            panics,
        })
    }
}
