//! A live guard: its session, its open steps and its sources.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::attribution::OtherThread;
use super::context::{self, Key};
use super::output::PhaseChange;
use super::phases::Phases;
use super::process::PROCESS;
use super::source::{MemorySource, Samples, Sources};
use super::{batch, keepers, lifetime, out_of_memory, recording};
use crate::config::{ConfigError, Options, Settings};
use crate::engine::BlockKey;
use crate::model::{
    Block, Check, Epoch, Exemption, GuardId, Layer, Place, Provenance, Reach, Role, Search, Size,
    StepId, Threads, Watch,
};
use crate::report::Violation;
use crate::report::keepers::Inquiry;
use crate::session::{LiveBlock, Session, SessionCell, SessionHandle};
use crate::sys::cuda::{self, Counter};
use crate::sys::lock::{Lock, Locked, Tracking};
use crate::trace::format::Record;

pub(crate) struct LiveGuard {
    pub(super) id: GuardId,
    /// Set by its first step.
    pub(super) epoch: OnceLock<Epoch>,
    pub(super) settings: Settings,
    pub(super) role: Role,
    /// The thread that started it.
    pub(super) home: Option<Key>,
    pub(super) sources: Sources,
    /// Whether any of its steps has judged other threads.
    pub(super) reaches: AtomicBool,
    /// Whether what its threads allocate between steps counts too.
    pub(super) judges_between: bool,
    pub(super) has_ended: AtomicBool,
    /// Whether it is told of the driver's calls now.
    pub(super) hears_driver: AtomicBool,
    pub(super) out_of_memory: out_of_memory::FirstFailure,
    pub(super) scans: Lock<keepers::Scans>,
    /// Only the batch locks this directly. All others go through [`Self::lock`].
    pub(super) state: Lock<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub cell: SessionCell<Arc<LiveGuard>>,
    pub open: Vec<OpenStep>,
    /// The time since its latest step, if it judges that.
    pub between: Option<OpenStep>,
    /// Violations that could not panic on the step's own thread when they were found.
    pub deferred: Vec<Deferred>,
    pub notices_shown: usize,
    pub phases: Phases,
}

pub(super) struct Deferred {
    pub violation: Violation,
    pub shown: bool,
}

/// A step that has begun and not ended.
pub(super) struct OpenStep {
    pub step: StepId,
    /// The thread that it is running on; `None` between polls.
    pub thread: Option<Key>,
    pub task: Option<Key>,
    pub reach: Reach,
    /// The `allow` that is open in it.
    pub allowed: Option<Arc<Exemption>>,
    /// Boxed because few steps have any, and an `OpenStep` is written for every step.
    pub extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(super) struct Extras {
    /// Its unfinished `allow_async` futures, which cover the workers that they wait for.
    pub awaited: Vec<Arc<Exemption>>,
    pub samples: Samples,
}

impl OpenStep {
    /// Why an allocation is exempt, if it is. `other` is its thread, unless that is the step's own.
    #[inline]
    pub fn exemption<'a>(&'a self, other: Option<&'a OtherThread>) -> Option<&'a Arc<Exemption>> {
        let awaited = || self.extras.as_ref()?.awaited.last();
        let of_other = || other?.allowed.as_ref().or_else(awaited);
        self.allowed.as_ref().or_else(of_other)
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

/// What a step makes of a new block.
pub(super) enum Treatment {
    Counted(BlockKey),
    Allowed(Arc<Exemption>),
}

impl Treatment {
    /// Notes on a live block that its free concerns `guard`.
    #[inline]
    pub fn note(self, guard: &Arc<LiveGuard>, live: &mut LiveBlock<Arc<LiveGuard>>) {
        match self {
            Self::Counted(key) => live.counted_by.push((guard.clone(), key)),
            Self::Allowed(exemption) => {
                live.block.marks.allowed = true;
                live.allowed_by.push((guard.clone(), exemption));
            }
        }
    }
}

impl State {
    /// Tells the session of a block, if `step` is open. `other` is its thread, unless that is the
    /// step's own.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        step: StepId,
        block: &Block,
        other: Option<&OtherThread>,
        label: Option<&str>,
    ) -> Option<Treatment> {
        let session = self.cell.session.as_mut()?;
        let open = self
            .open
            .iter()
            .chain(&self.between)
            .find(|open| open.step == step)?;
        if let Some(exemption) = open.exemption(other)
            && session.charge(exemption, block.place, block.size)
        {
            session.judge.allow(&exemption.reason, block);
            return Some(Treatment::Allowed(exemption.clone()));
        }
        let worker = other.map(|other| &other.worker);
        session
            .judge
            .allocate(step, block, Provenance { worker, label })
            .map(Treatment::Counted)
    }

    #[inline]
    pub fn open(&mut self, step: StepId) -> Option<&mut OpenStep> {
        self.open
            .iter_mut()
            .chain(&mut self.between)
            .find(|open| open.step == step)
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

    fn room(&self, place: Place) -> Option<Size> {
        let is_cudas = matches!(place.layer, Layer::Held | Layer::Counters);
        let device = place.device.filter(|_| is_cudas && !context::is_ending())?;
        let driver = cuda::loaded().filter(|it| it.current_device() == Some(device))?;
        let pool = driver.read(device, [Counter::Reserved, Counter::Used]);
        Some(driver.memory()?.free + pool.map_or(Size::ZERO, |[all, used]| all - used))
    }

    fn keepers(&self, inquiry: &Inquiry) -> Option<Search> {
        self.search_for_keepers(inquiry)
    }

    /// This does not flush the batch, which itself ends blocks through it.
    #[inline]
    fn with_cell<R>(&self, work: impl FnOnce(&mut SessionCell<Self>) -> R) -> R {
        work(&mut self.state.lock().cell)
    }
}

impl LiveGuard {
    /// Starts a guard, unless the environment switches guards off. `sources` makes what it watches.
    /// Call [`Self::announce`] once the guard is sure to be kept.
    pub fn start(
        options: Options,
        role: Role,
        sources: fn(Watch) -> Vec<Box<dyn MemorySource>>,
    ) -> Result<Option<Arc<Self>>, ConfigError> {
        let _untracked = Tracking::FreesOnly.limit();
        if PROCESS.fork.refuses_guards() {
            return Ok(None);
        }
        let Some(settings) = Settings::resolve(options)? else {
            let _ = PROCESS
                .flags
                .is_off
                .compare_exchange(false, true, Relaxed, Relaxed);
            return Ok(None);
        };
        if let Some(conflict) = gpu_guard_options::conflict(settings.watch, settings.rules.rule)
            .filter(|_| role == Role::SteadyState)
        {
            return Err(ConfigError(format!("`{}`: {conflict}", settings.name)));
        }
        crate::config::keepers::check()?;
        PROCESS.start();
        let sources = Sources::new(sources(settings.watch));
        let (home, warm_up) = context::with(|context| {
            context.has_had_guard = true;
            (context.key, lifetime::warm_up(context))
        })
        .unzip();
        let warm_up = warm_up.flatten().filter(|_| role == Role::SteadyState);
        let (name, rules) = (settings.name.clone(), settings.rules.clone());
        let session = Session::new(name, rules, role, settings.suppressions.clone());
        let guard = Arc::new(Self {
            id: GuardId(PROCESS.flags.newest.fetch_add(1, Relaxed) + 1),
            epoch: OnceLock::new(),
            judges_between: settings.rules.applies(Check::Leak),
            has_ended: AtomicBool::new(false),
            hears_driver: AtomicBool::new(settings.watch == Watch::Auto),
            settings,
            role,
            home,
            sources,
            reaches: AtomicBool::new(false),
            out_of_memory: Default::default(),
            scans: Lock::default(),
            state: Lock::default(),
        });
        let mut recording = recording::lock();
        let carries_on = guard.start(session, warm_up.as_ref());
        let after = warm_up.filter(|_| carries_on).map(|warm_up| warm_up.id);
        recording.add(|trace| _ = guard.with(|it| trace.guard_started(guard.id, it, after)));
        drop(recording);
        guard.lock().phases.note(PhaseChange::Started, 0);
        if guard.settings.threads == Threads::All {
            PROCESS.flags.reaching_all.fetch_add(1, Relaxed);
        }
        PROCESS.guards.lock().push(guard.clone());
        guard.sources.look_for_use();
        Ok(Some(guard))
    }

    /// The guard's state, with the batch's events in it.
    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, State> {
        batch::flush();
        self.state.lock()
    }

    /// Starts a new warm-up.
    pub fn rearm(&self) {
        if PROCESS.is_off() {
            return;
        }
        let mut recording = recording::lock();
        let mut state = self.lock();
        let steps = state.cell.session.as_mut().map(|session| {
            recording.add(|trace| trace.push(&Record::Rearm { guard: self.id }));
            session.judge.rearm();
            session.judge.ended_steps()
        });
        state.phases.note(PhaseChange::Started, steps.unwrap_or(0));
        drop((state, recording));
        self.announce();
    }

    /// Opens or closes the window of `watch = "adaptive"`.
    #[cold]
    pub(super) fn take_stacks(&self, wanted: bool) {
        if self.settings.rules.is_adaptive && self.hears_driver.swap(wanted, Relaxed) != wanted {
            self.sources
                .all
                .iter()
                .for_each(|it| it.take_stacks(wanted));
        }
    }

    /// Drops a guard that has taken no step, without a report.
    pub(super) fn withdraw(&self) {
        if self.lock().cell.session.take().is_some() {
            self.unlist();
        }
    }

    /// Takes a guard that has ended off the process's list.
    pub(super) fn unlist(&self) {
        *self.scans.lock() = Default::default();
        self.has_ended.store(true, Relaxed);
        self.take_stacks(false);
        if self.judges_between {
            context::with(|context| context.leave_between(self));
        }
        PROCESS.guards.lock().retain(|guard| guard.id != self.id);
        if self.reaches.swap(false, Relaxed) {
            PROCESS.flags.reaching.fetch_sub(1, Relaxed);
        }
        if self.settings.threads == Threads::All {
            PROCESS.flags.reaching_all.fetch_sub(1, Relaxed);
        }
    }
}
