//! A live guard: its session, its open steps and its sources.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::phases::Phases;
use super::sampling::Sampling;
use super::scans::Scans;
use super::source::Sources;
use super::steps::{OpenStep, OpenSteps};
use crate::config::Settings;
use crate::engine::{Alarm, StepFinder};
use crate::model::{
    Block, Check, DeviceTotals, Epoch, GuardId, OnViolation, Reading, Role, Watch, Worker,
};
use crate::report::Violation;
use crate::report::out_of_memory::OutOfMemory;
use crate::runtime::process::fork::{self, Generation};
use crate::runtime::process::output::PhaseChange;
use crate::runtime::process::recording::{self, Recording};
use crate::runtime::process::{self, Key};
use crate::session::{Event, SessionCell, SessionHandle};
use crate::sys::lock::{Lock, Locked};

pub(crate) struct LiveGuard {
    pub id: GuardId,
    /// Set by its first step.
    pub epoch: OnceLock<Epoch>,
    pub settings: Settings,
    pub role: Role,
    /// The thread that started it.
    pub home: Option<Key>,
    /// The `#[guarded]` call of another thread that ends it, if its own thread does not end first.
    pub enclosing_call: OnceLock<Key>,
    pub sources: Sources,
    pub sampling: Sampling,
    /// Whether what its threads allocate between steps counts too.
    pub judges_between: bool,
    pub has_ended: AtomicBool,
    /// Whether it is told of the driver's calls now.
    pub watches_driver_calls: AtomicBool,
    /// Whether an allocation has failed in its steps, and the first that did, until it is explained.
    pub has_run_out: AtomicBool,
    pub out_of_memory: Lock<Option<Box<OutOfMemory>>>,
    pub phases: Phases,
    pub scans: Lock<Scans>,
    pub state: Lock<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub cell: SessionCell<Arc<LiveGuard>>,
    pub steps: OpenSteps,
    /// Set if no loop is marked.
    pub unmarked: Option<Box<FoundSteps>>,
    /// Whether it is among the guards that other threads' allocations are offered to.
    pub is_reaching: bool,
    /// Violations that could not panic on the step's own thread when they were found.
    pub deferred: Vec<Deferred>,
    /// Violations that are told once their keepers show, oldest first.
    pub waiting: Vec<Waiting>,
    pub notices_shown: usize,
    /// The first large block of a thread that it does not judge, and whether the user has been told.
    pub stray: Option<Box<(Worker, Block)>>,
    pub is_stray_told: bool,
    /// The process that started it, or that began its latest step.
    pub generation: Generation,
}

/// The state of a guard that finds its own steps.
pub(crate) struct FoundSteps {
    pub finder: StepFinder,
    pub started: Instant,
    /// What has been read for the next step's end.
    pub readings: Vec<Reading>,
    pub devices: Vec<DeviceTotals>,
    /// What the steps have raised, until it is reviewed.
    pub alarms: Vec<Alarm>,
}

pub(crate) struct Deferred {
    pub violation: Violation,
    pub is_shown: bool,
}

#[derive(Clone)]
pub(crate) struct Waiting {
    pub key: Key,
    pub violation: Violation,
    /// The number of steps that had ended when it was found.
    pub since: u64,
}

impl LiveGuard {
    /// A guard with the next number, and as yet no session.
    pub fn new(settings: Settings, role: Role, home: Option<Key>, sources: Sources) -> Self {
        let mut steps = OpenSteps::default();
        let unmarked = settings.rules.finds_steps.then(|| {
            steps.between = Some(OpenStep::of_all_threads());
            Box::new(FoundSteps {
                finder: StepFinder::default(),
                started: Instant::now(),
                readings: Vec::new(),
                devices: Vec::new(),
                alarms: Vec::new(),
            })
        });
        Self {
            id: process::next_guard(),
            epoch: OnceLock::new(),
            judges_between: settings.rules.applies(Check::Leak),
            has_ended: AtomicBool::new(false),
            watches_driver_calls: AtomicBool::new(settings.watch == Watch::Auto),
            sampling: Sampling::start(&settings),
            settings,
            role,
            home,
            enclosing_call: OnceLock::new(),
            sources,
            has_run_out: AtomicBool::new(false),
            out_of_memory: Lock::default(),
            phases: Phases::default(),
            scans: Lock::default(),
            state: Lock::new(State {
                generation: fork::generation(),
                unmarked,
                steps,
                ..State::default()
            }),
        }
    }

    pub fn panics(&self) -> bool {
        self.settings.on_violation == OnViolation::Panic
    }

    /// Locks the trace and the guard, to send both the same events.
    #[inline]
    pub fn feed(&self) -> Feed<'_> {
        let recording = recording::lock();
        Feed {
            state: self.state.lock(),
            recording,
            guard: self,
        }
    }

    /// Tells `tracing` subscribers of its changes of phase. Hold no lock.
    pub fn announce(&self) {
        self.phases.announce(&self.settings);
    }

    /// Starts a new warm-up. Hold no lock.
    pub fn rearm(&self) {
        if process::is_off() {
            return;
        }
        let mut feed = self.feed();
        feed.send(Event::Rearmed);
        let steps = feed.state.cell.drain().map(|it| it.judge.ended_steps());
        self.phases.note(PhaseChange::Started, steps.unwrap_or(0));
        drop(feed);
        self.announce();
    }

    /// Opens or closes the window of `watch = "adaptive"`. Hold no lock.
    #[cold]
    pub fn set_window_open(&self, is_open: bool) {
        let is_adaptive = self.settings.rules.is_adaptive;
        if is_adaptive && self.watches_driver_calls.swap(is_open, Relaxed) != is_open {
            (self.sources.all.iter()).for_each(|it| it.set_window_open(is_open));
        }
    }
}

impl SessionHandle for Arc<LiveGuard> {
    #[inline]
    fn id(&self) -> GuardId {
        self.id
    }

    #[inline]
    fn epoch(&self) -> Epoch {
        self.epoch.get().copied().unwrap_or_default()
    }

    #[inline(always)]
    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R {
        work(&mut self.state.lock().cell)
    }
}

/// A guard and the trace, both locked. The fields are dropped in the order that the locks need.
pub(crate) struct Feed<'a> {
    pub state: Locked<'a, State>,
    recording: Recording,
    pub guard: &'a LiveGuard,
}

impl Feed<'_> {
    /// Drains the log, and then applies and records an event. Returns its alarms.
    #[inline(always)]
    pub fn send(&mut self, event: Event) -> Vec<Alarm> {
        let Some(session) = self.state.cell.drain() else {
            return Vec::new();
        };
        let alarms = session.apply(event);
        // A request that is granted changes nothing.
        if !(matches!(event, Event::Requested(..)) && alarms.is_empty()) {
            (self.recording).add(|trace| trace.record(self.guard.id, event));
        }
        alarms
    }

    /// Sends the sources that see memory which the guard judges, if they have changed.
    #[inline(never)]
    pub fn update_watched(&mut self) {
        let (sources, rules) = (self.guard.sources.working(), &self.guard.settings.rules);
        let now = sources.flat_map(|(it, _)| it.describe_all(rules));
        let now = Vec::from_iter(now.chain(self.guard.sampling.source(&self.guard.settings)));
        if self.state.cell.drain().is_some_and(|it| it.watched != now) {
            self.send(Event::Watching(&now));
        }
    }
}
