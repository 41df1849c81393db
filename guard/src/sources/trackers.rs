//! The blocks that other crates report through a `Tracker`.

use crate::config::{Rules, environment};
use crate::model::{Address, AddressSpace, GuardId, Memory, Place, Size, Source, TrackerName};
use crate::report::{Notice, notices};
use crate::runtime::events::{self, NewBlock};
use crate::runtime::process::PROCESS;
use crate::runtime::source::MemorySource;
use crate::sys::lock::Lock;

/// How many trackers the process has had, and each name and kind of memory that they have reported on.
static TRACKERS: Lock<(u32, Vec<Coverage>)> = Lock::new((0, Vec::new()));

struct Coverage {
    name: TrackerName,
    memory: Memory,
    /// The trackers that still report, and the newest guard when the last of the others stopped.
    live: Vec<AddressSpace>,
    last_guard: GuardId,
    /// The same, for the last time that a new tracker took over after all had stopped.
    last_interrupted: GuardId,
}

/// The trackers as one guard sees them. A guard that outlives a tracker still names it.
pub(super) struct Trackers {
    /// The newest guard before this one.
    after: GuardId,
}

impl Trackers {
    pub fn new() -> Self {
        Self {
            after: PROCESS.newest_guard(),
        }
    }
}

impl MemorySource for Trackers {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        let (_, coverage) = &*TRACKERS.lock();
        let current = coverage
            .iter()
            .filter(|it| !it.live.is_empty() || it.last_guard > self.after);
        let judged = current.filter(|it| rules.judges(it.memory));
        let mut names: Vec<_> = judged.map(|it| it.name.as_str().to_owned()).collect();
        names.sort_unstable();
        names.dedup();
        (!names.is_empty()).then_some(Source::Trackers { names })
    }

    fn limits(&self, guard: &str) -> Vec<Notice> {
        let (_, coverage) = &*TRACKERS.lock();
        let interrupted = coverage.iter().find(|it| it.last_interrupted > self.after);
        Vec::from_iter(interrupted.map(|it| notices::tracker_replaced(guard, it.name.as_str())))
    }
}

/// One tracker. Its ids are an address space of their own.
pub(crate) struct TrackedBlocks(AddressSpace);

impl TrackedBlocks {
    pub fn is_active() -> bool {
        !environment::is_off()
    }

    pub fn new() -> Self {
        if PROCESS.is_off() {
            return Self(AddressSpace::of_tracker(0));
        }
        let (count, _) = &mut *TRACKERS.lock();
        *count += 1;
        Self(AddressSpace::of_tracker(*count - 1))
    }

    /// Tells guards that this tracker reports on a kind of memory.
    pub fn announce(&self, name: TrackerName, memory: Memory) {
        if PROCESS.is_off() {
            return;
        }
        let (_, coverage) = &mut *TRACKERS.lock();
        let known = coverage
            .iter()
            .position(|it| (it.name, it.memory) == (name, memory));
        let (live, last_guard, last_interrupted) = Default::default();
        let entry = match known {
            Some(index) => &mut coverage[index],
            None => coverage.push_mut(Coverage {
                name,
                memory,
                live,
                last_guard,
                last_interrupted,
            }),
        };
        if entry.live.is_empty() {
            entry.last_interrupted = entry.last_guard;
        }
        entry
            .live
            .extend((!entry.live.contains(&self.0)).then_some(self.0));
    }

    pub fn allocated(&self, id: u64, size: Size, place: Place, label: Option<&str>) {
        let (address, new) = (self.address(id), NewBlock::new(place, id, size));
        // What a panic's own backtrace takes from an arena is not the step's doing.
        if size > Size::ZERO && !std::thread::panicking() {
            events::allocated(NewBlock {
                address,
                label,
                ..new
            });
        }
    }

    pub fn freed(&self, id: u64) {
        events::freed(self.address(id));
    }

    fn address(&self, value: u64) -> Address {
        Address {
            space: self.0,
            value,
        }
    }
}

impl Drop for TrackedBlocks {
    fn drop(&mut self) {
        if PROCESS.is_off() {
            return;
        }
        events::forget(self.0);
        for entry in TRACKERS
            .lock()
            .1
            .iter_mut()
            .filter(|it| it.live.contains(&self.0))
        {
            entry.live.retain(|&space| space != self.0);
            entry.last_guard = PROCESS.newest_guard();
        }
    }
}
