//! The blocks that other crates report through a `Tracker`.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::config::{Rules, environment};
use crate::model::{GuardId, Memory, Place, Size, Source, TrackerName};
use crate::report::{Notice, notices};
use crate::runtime::guard::source::MemorySource;
use crate::runtime::ledger::blocks::Table;
use crate::runtime::ledger::events::{self, NewBlock};
use crate::runtime::process::{self, Key};
use crate::sys::lock::{Lock, Own, Tracking};

/// Each name and kind of memory that the process's trackers have reported on.
static COVERAGE: Lock<Vec<Coverage>> = Lock::new(Vec::new());

struct Coverage {
    name: TrackerName,
    memory: Memory,
    /// The trackers that still report, and the newest guard when the last of the others stopped.
    live: Vec<Key>,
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
            after: process::newest_guard(),
        }
    }
}

impl MemorySource for Trackers {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        let coverage = COVERAGE.lock();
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
        let coverage = COVERAGE.lock();
        let interrupted = coverage.iter().find(|it| it.last_interrupted > self.after);
        Vec::from_iter(interrupted.map(|it| notices::tracker_replaced(guard, it.name.as_str())))
    }
}

/// One tracker, and its live blocks by their ids.
pub(crate) struct TrackedBlocks(Key, Own<Box<Table>>);

// No foreign code runs under the table's locks, so a panic leaves it consistent.
impl UnwindSafe for TrackedBlocks {}
impl RefUnwindSafe for TrackedBlocks {}

impl TrackedBlocks {
    pub fn is_active() -> bool {
        !environment::is_off()
    }

    pub fn new() -> Self {
        let _untracked = Tracking::FreesOnly.limit();
        Self(Key::new(), Own::new(Box::new(Table::new())))
    }

    /// Tells guards that this tracker reports on a kind of memory.
    pub fn announce(&self, name: TrackerName, memory: Memory) {
        if process::is_off() {
            return;
        }
        let mut coverage = COVERAGE.lock();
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
        let (address, new) = (self.1.address(id), NewBlock::new(place, id, size));
        // What a panic's own backtrace takes from an arena is not the step's doing.
        if size > Size::ZERO && !std::thread::panicking() {
            events::allocated(&NewBlock {
                address,
                label,
                ..new
            });
        }
    }

    pub fn freed(&self, id: u64) {
        events::freed(self.1.address(id));
    }
}

impl Drop for TrackedBlocks {
    fn drop(&mut self) {
        if process::is_off() {
            return;
        }
        events::forget(&self.1, |_| false);
        for entry in COVERAGE
            .lock()
            .iter_mut()
            .filter(|it| it.live.contains(&self.0))
        {
            entry.live.retain(|&key| key != self.0);
            entry.last_guard = process::newest_guard();
        }
    }
}
