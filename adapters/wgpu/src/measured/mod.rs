//! The blocks of wgpu 27 to 30, whose sizes are how far they move the device's counters.
//!
//! An allocation is logged after it has moved them, and a write or a free before. So one reading may
//! hold two changes, or those of two threads. The allocator's list of blocks then tells them apart.

mod ledger;
mod listing;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use gpu_guard::{Place, Size, Tracker};

use crate::records::{Event, Kind, New};
use crate::wgpu;
use ledger::{Ledger, Name, PADDING, is_about};
use listing::Listing;

pub(crate) const NEEDS_COUNTERS: bool = true;

/// A program may put a number into each label.
const MOST_USUAL_SIZES: usize = 4096;

/// After so many records in a row, a thread is taken to have the counters to itself.
const ALONE: u32 = 64;

pub(crate) fn understands<'a>(
    events: impl Iterator<Item = &'a Event> + Clone,
    _: &wgpu::Buffer,
    _: &wgpu::Texture,
) -> bool {
    let is_made = |kind| {
        events
            .clone()
            .any(|it| matches!(it, Event::New(new) if new.kind == kind))
    };
    is_made(Kind::Buffer) && is_made(Kind::Texture)
}

/// A device's counters, or their change.
#[derive(Clone, Copy)]
struct Reading {
    buffers: i64,
    buffer_bytes: i64,
    texture_bytes: i64,
}

impl Reading {
    fn of(device: &wgpu::Device) -> Self {
        let counters = device.get_internal_counters().hal;
        Self {
            buffers: counters.buffers.read() as i64,
            buffer_bytes: counters.buffer_memory.read() as i64,
            texture_bytes: counters.texture_memory.read() as i64,
        }
    }

    fn since(self, before: Self) -> Self {
        Self {
            buffers: self.buffers - before.buffers,
            buffer_bytes: self.buffer_bytes - before.buffer_bytes,
            texture_bytes: self.texture_bytes - before.texture_bytes,
        }
    }

    fn bytes(self, kind: Kind) -> i64 {
        match kind {
            Kind::Buffer => self.buffer_bytes,
            Kind::Texture => self.texture_bytes,
        }
    }
}

/// What the previous record has announced.
enum Announced {
    Free(Name),
    Write,
    FreeOfStaging,
}

pub(crate) struct Blocks {
    state: Mutex<State>,
    device: wgpu::Device,
    /// The counters as a thread last came to the state's lock. Other threads' changes pile up while it waits there.
    at_arrival: Mutex<Reading>,
}

struct State {
    device: wgpu::Device,
    ledger: Ledger,
    listing: Listing,
    reading: Reading,
    announced: Option<Announced>,
    /// The thread of the previous record, and how many in a row it has logged.
    streak: (ThreadId, u32),
    /// The size that each thread's block of a name last had, for where the allocator's list does not decide.
    usual_sizes: HashMap<(ThreadId, Name), Size>,
    usual_staging: Option<i64>,
}

impl Blocks {
    pub fn new(device: &wgpu::Device, tracker: Tracker, place: Place) -> Self {
        let mut ledger = Ledger::new(tracker, place);
        listing::all(device).for_each(|(name, size)| ledger.add_older(name, size));
        let state = Mutex::new(State {
            device: device.clone(),
            ledger,
            listing: Listing::new(),
            reading: Reading::of(device),
            announced: None,
            streak: (thread::current().id(), ALONE),
            usual_sizes: HashMap::new(),
            usual_staging: None,
        });
        Self {
            state,
            device: device.clone(),
            at_arrival: Mutex::new(Reading::of(device)),
        }
    }

    fn change_since_arrival(&self) -> Reading {
        let latest = &mut *(self.at_arrival.lock()).unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::replace(latest, Reading::of(&self.device));
        latest.since(before)
    }

    /// Returns the size of the buffer that the event has made on this device.
    pub fn note(&self, event: &Event) -> Size {
        let latest = self.change_since_arrival();
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::replace(&mut state.reading, Reading::of(&state.device));
        let change = state.reading.since(before);
        let thread = thread::current().id();
        let earlier = if state.streak.0 == thread {
            state.streak.1
        } else {
            0
        };
        state.streak = (thread, earlier.saturating_add(1));
        if let Event::New(new) = event {
            let size = state.measure(new, change, size(latest.bytes(new.kind)));
            state.ledger.add(new, size);
            return if new.kind == Kind::Buffer {
                size
            } else {
                Size::ZERO
            };
        }
        state.settle(change);
        match event {
            Event::Dropped(kind, handle) => state.ledger.drop_handle(*kind, *handle),
            Event::Destroyed(kind, handle) => state.ledger.let_go(*kind, *handle),
            Event::Freeing(kind, label) => {
                state.announced = Some(Announced::Free(Name::new(*kind, label)))
            }
            Event::Write => state.announced = Some(Announced::Write),
            Event::FreeingStaging => state.announced = Some(Announced::FreeOfStaging),
            _ => {}
        }
        Size::ZERO
    }
}

impl State {
    /// Takes a change that is all that of the previous record.
    fn settle(&mut self, change: Reading) {
        match self.announced.take() {
            Some(Announced::Free(name)) => {
                let size = size(-change.bytes(name.kind));
                self.ledger.free(&name, Some(size));
                if self.is_alone() {
                    self.remember(name, size);
                }
            }
            Some(_) if change.buffers.abs() == 1 => {
                self.usual_staging = Some(change.buffer_bytes.abs())
            }
            _ => {}
        }
    }

    /// The size of a new block, which is zero if it is on another device. `latest` is the last part of `change`.
    fn measure(&mut self, new: &New, change: Reading, latest: Size) -> Size {
        let (name, mut bytes) = (Name::new(new.kind, &new.label), change.bytes(new.kind));
        let (announced, mut buffers) = (self.announced.take(), change.buffers);
        let staging = match &announced {
            Some(Announced::Free(other)) => {
                let freed = self.ledger.free(
                    other,
                    (other.kind != new.kind).then(|| size(-change.bytes(other.kind))),
                );
                if other.kind == new.kind && freed > Size::ZERO {
                    (bytes, buffers) = (bytes + freed.get() as i64, buffers + 1);
                }
                None
            }
            _ if new.kind == Kind::Texture => None,
            Some(Announced::Write) if buffers > 1 => Some(
                self.usual_staging
                    .filter(|&it| it < bytes)
                    .unwrap_or(bytes / 2),
            ),
            Some(Announced::FreeOfStaging) if bytes != 0 => {
                Some(-self.usual_staging.unwrap_or(bytes.abs() * 2))
            }
            _ => None,
        };
        if let Some(staging) = staging {
            (bytes, buffers) = (bytes - staging, buffers - staging.signum());
        }
        // Its staging is as large as itself.
        if new.is_mapped && buffers == 2 {
            (bytes, buffers) = (bytes / 2, 1);
        }
        // Textures have no count that would show another thread's.
        if new.kind == Kind::Buffer
            && announced.is_none()
            && self.is_alone()
            && buffers == 1
            && bytes > 0
        {
            self.remember(name, size(bytes));
            return size(bytes);
        }
        let usual = self
            .usual_sizes
            .get(&(self.streak.0, name.clone()))
            .copied();
        let listed = self.listing.new_block(
            &self.device,
            &name,
            self.ledger.sizes(&name),
            (latest, usual),
        );
        // Where the two agree, the counters' size is the one with no padding. An estimate must agree more closely.
        let listed = listed.map(|listed| {
            let is_it = |&it: &Size| match staging {
                None => it <= listed && is_about(it, listed),
                Some(_) => it <= listed && (listed - it).get() <= PADDING,
            };
            let sizes = [Some(size(bytes)), staging.and(usual)];
            sizes.into_iter().flatten().find(is_it).unwrap_or(listed)
        });
        listed.inspect(|&size| self.remember(name, size));
        let has_waited = latest > Size::ZERO && latest != size(change.bytes(new.kind));
        let estimate = if has_waited { latest } else { size(bytes) };
        listed.or(staging.and(usual)).unwrap_or(estimate)
    }

    fn is_alone(&self) -> bool {
        self.streak.1 >= ALONE
    }

    fn remember(&mut self, name: Name, size: Size) {
        if self.usual_sizes.len() >= MOST_USUAL_SIZES {
            self.usual_sizes.clear();
        }
        self.usual_sizes
            .extend((size > Size::ZERO).then_some(((self.streak.0, name), size)));
    }
}

fn size(bytes: i64) -> Size {
    Size::bytes(bytes.max(0) as u64)
}
