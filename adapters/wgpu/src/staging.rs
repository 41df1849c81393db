//! The staging memory of writes to the queue, which is held until the next submit.
//!
//! Staging that is soon submitted is how wgpu works, so only the overdue is reported. A write is logged
//! before it allocates and without a size: its size is the counter's change by the next record. Its block
//! is reported from within a later write, one for one, which in a loop gives it the stack of its own line.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_guard::{Place, Size, Tracker};

use crate::records::Event;
use crate::wgpu;

/// The boundaries that a write may pass without a submit. Each end of a step is one, and so is each
/// side of an `allow`.
const MOST_BOUNDARIES: u64 = 4;

/// The writes that may wait for a submit while no boundary has come, as in a program with no marked loop.
const MOST_WRITES: usize = 64;

const LABEL: &str = "staging of a write that awaits Queue::submit";

pub(crate) struct Staging {
    device: wgpu::Device,
    tracker: Tracker,
    place: Place,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    boundaries: u64,
    /// The counter as the newest write began, until that write is measured.
    before_write: Option<u64>,
    /// The writes that are neither submitted nor reported, oldest first.
    waiting: VecDeque<Write>,
    /// The live blocks, whose ids count from 0.
    reported: u64,
}

struct Write {
    bytes: u64,
    boundaries_before: u64,
}

impl Staging {
    pub fn new(device: wgpu::Device, ordinal: u16) -> Self {
        let tracker = Tracker::new("wgpu");
        Self {
            device,
            place: tracker.device(ordinal),
            tracker,
            state: Mutex::default(),
        }
    }

    pub fn pass_boundary(&self) {
        self.measured(Size::ZERO).boundaries += 1;
    }

    /// `made` is the size of the buffer that the event itself has added to the counter.
    pub fn note(&self, event: &Event, made: Size) {
        let state = &mut *self.measured(made);
        match event {
            Event::Write => {
                let now = state.boundaries;
                let are_many = now == 0 && state.waiting.len() >= MOST_WRITES;
                let is_overdue = |write: &mut Write| {
                    are_many || now - write.boundaries_before >= MOST_BOUNDARIES
                };
                if let Some(write) = state.waiting.pop_front_if(is_overdue) {
                    self.tracker.allocated_with_label(
                        state.reported,
                        write.bytes,
                        self.place,
                        LABEL,
                    );
                    state.reported += 1;
                }
                state.before_write = Some(self.buffer_bytes());
            }
            // `map_async`, `on_submitted_work_done` and a present submit writes too, with no record of that.
            Event::Submit | Event::FreeingStaging => {
                (0..state.reported).for_each(|id| self.tracker.freed(id));
                state.reported = 0;
                state.waiting.clear();
            }
            _ => {}
        }
    }

    /// Locks the state, once the newest write has its size.
    fn measured(&self, made: Size) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(before) = state.before_write.take() {
            let bytes = self.buffer_bytes().saturating_sub(before + made.get());
            let boundaries_before = state.boundaries;
            // A write to another device's queue leaves this one's counter as it was.
            state.waiting.extend((bytes > 0).then_some(Write {
                bytes,
                boundaries_before,
            }));
        }
        state
    }

    fn buffer_bytes(&self) -> u64 {
        let counters = self.device.get_internal_counters();
        counters.hal.buffer_memory.read().max(0) as u64
    }
}
