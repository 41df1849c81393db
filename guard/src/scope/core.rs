//! A guard's shared state, and the list of live guards.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once, OnceLock};

use super::audience::Visitor;
use super::context::{self, Key};
use super::meters::{Meters, Samples};
use super::{emit, events, journal, out_of_memory, run};
use crate::config::{Settings, Suppressions};
use crate::engine::{Block, Claim, Epoch, GuardId, Judge, Seat, StepId};
use crate::report::verdicts::{Docket, notices};
use crate::sync::{Lock, Sight};
use crate::{Builder, ConfigError, Notice, Reach, Threads, Violation, watch};

pub(super) static GUARDS: Lock<Vec<Arc<Core>>> = Lock::new(Vec::new());

/// The newest guard's number.
static NEWEST: AtomicU64 = AtomicU64::new(0);

/// The live guards that have judged other threads, and those among them that judge all. While these
/// are zero, an allocation need not look through [`GUARDS`].
pub(super) static REACHING: AtomicUsize = AtomicUsize::new(0);
pub(super) static REACHING_ALL: AtomicUsize = AtomicUsize::new(0);

static EPOCH: AtomicU64 = AtomicU64::new(0);

pub(super) fn newest() -> GuardId {
    GuardId(NEWEST.load(Relaxed))
}

#[inline]
pub(super) fn epoch() -> Epoch {
    Epoch(EPOCH.load(Relaxed))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Judge,
    /// A `#[warm_up]`, all of whose steps are recorded.
    WarmUp,
}

pub(crate) struct Core {
    pub(super) id: GuardId,
    /// Set by its first step.
    pub(super) epoch: OnceLock<Epoch>,
    pub(super) settings: Settings,
    pub(super) role: Role,
    /// The thread that started it.
    pub(super) home: Option<Key>,
    pub(super) meters: Meters,
    /// Whether it is counted in [`REACHING`].
    pub(super) reaches: AtomicBool,
    pub(super) out_of_memory: out_of_memory::Slot,
    pub(super) state: Lock<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// `None` once the guard has ended. Blocks that outlive it keep only the rest alive.
    pub judge: Option<Box<Judge>>,
    pub open: Vec<Open>,
    /// The guards that carry on from this warm-up.
    pub heirs: Vec<Arc<Core>>,
    /// The widest that any step has reached.
    pub reach: Reach,
    pub docket: Docket,
    /// Violations that could not panic on the step's own thread when they were found.
    pub deferred: Vec<Deferred>,
    pub notices: Vec<Notice>,
    pub notices_shown: usize,
}

pub(super) struct Deferred {
    pub violation: Violation,
    pub shown: bool,
}

/// A step that has begun and not ended.
pub(super) struct Open {
    pub step: StepId,
    /// The thread that it is running on; `None` between polls.
    pub thread: Option<Key>,
    pub task: Option<Key>,
    pub reach: Reach,
    /// The reason of the `allow` that is open in it.
    pub allowed: Option<Arc<str>>,
    /// Boxed because few steps have any, and an `Open` is written for every step.
    pub extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(super) struct Extras {
    /// The reasons of its unfinished `allow_async` futures, which cover the workers that they wait for.
    pub awaited: Vec<Arc<str>>,
    pub samples: Samples,
}

impl Open {
    /// Why an allocation is exempt, if it is. `visitor` is its thread, unless that is the step's own.
    #[inline]
    pub fn exemption<'a>(&'a self, visitor: Option<&'a Visitor>) -> Option<&'a Arc<str>> {
        self.allowed.as_ref().or_else(|| {
            visitor?
                .allowed
                .as_ref()
                .or_else(|| self.extras.as_ref()?.awaited.last())
        })
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

/// What a step makes of a new block.
pub(super) enum Hearing {
    Claimed(Claim),
    /// With the reason of the `allow`.
    Allowed(Arc<str>),
}

impl Hearing {
    #[inline]
    pub fn claim(self) -> Option<Claim> {
        match self {
            Self::Claimed(claim) => Some(claim),
            Self::Allowed(_) => None,
        }
    }
}

impl State {
    /// Tells the judge of a block, if `step` is open. `visitor` is its thread, unless that is the
    /// step's own.
    #[inline]
    pub fn hear(
        &mut self,
        step: StepId,
        block: &Block,
        visitor: Option<&Visitor>,
    ) -> Option<Hearing> {
        let judge = self.judge.as_mut()?;
        let open = self.open.iter().find(|open| open.step == step)?;
        if let Some(reason) = open.exemption(visitor) {
            judge.allow(reason, block);
            return Some(Hearing::Allowed(reason.clone()));
        }
        let worker = visitor.map(|visitor| &visitor.worker);
        judge.allocate(step, block, worker).map(Hearing::Claimed)
    }

    #[inline]
    pub fn open(&mut self, step: StepId) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.step == step)
    }
}

impl Seat for Arc<Core> {
    fn id(&self) -> GuardId {
        self.id
    }

    #[inline]
    fn epoch(&self) -> Epoch {
        self.epoch.get().copied().unwrap_or_default()
    }

    #[inline]
    fn visit<R>(&self, visit: impl FnOnce(Option<&mut Judge>, &[Self]) -> R) -> R {
        let State { judge, heirs, .. } = &mut *self.state.lock();
        visit(judge.as_deref_mut(), heirs)
    }
}

impl Core {
    /// Starts a guard, unless the environment switches guards off.
    pub(super) fn start(builder: Builder, role: Role) -> Result<Option<Arc<Self>>, ConfigError> {
        let _quiet = Sight::FreesOnly.limit();
        let Some(settings) = Settings::resolve(builder)? else {
            events::fall_dormant();
            return Ok(None);
        };
        end_guards_at_exit();
        journal::open();
        let meters = Meters::new(settings.watch);
        let (home, warm_up) = context::with(|context| {
            context.has_had_guard = true;
            (context.key, run::warm_up(context))
        })
        .unzip();
        let warm_up = warm_up.flatten().filter(|_| role == Role::Judge);
        let core = Arc::new(Self {
            id: GuardId(NEWEST.fetch_add(1, Relaxed) + 1),
            epoch: OnceLock::new(),
            settings,
            role,
            home,
            meters,
            reaches: AtomicBool::new(false),
            out_of_memory: Default::default(),
            state: Lock::default(),
        });
        let mut turn = journal::turn();
        let ancestor = core.take_seat(warm_up.as_deref());
        turn.guard_started(&core, ancestor);
        drop(turn);
        if core.settings.threads == Threads::All {
            REACHING_ALL.fetch_add(1, Relaxed);
        }
        GUARDS.lock().push(core.clone());
        watch::survey();
        emit::phase(&core, emit::Phase::Started, 0);
        Ok(Some(core))
    }

    /// Gives the guard its judge, which carries on from `warm_up` if it can. Returns whose it took.
    fn take_seat(self: &Arc<Self>, warm_up: Option<&Self>) -> Option<GuardId> {
        let rules = &self.settings.rules;
        // The copy is made under the warm-up's lock, so each free reaches the copy or its original.
        let mut ancestor = warm_up.map(|warm_up| warm_up.state.lock());
        let heir = ancestor
            .as_ref()
            .and_then(|state| state.judge.as_ref()?.heir(rules.clone()));
        let inherits = heir.is_some();
        self.state.lock().judge = Some(Box::new(heir.unwrap_or_else(|| Judge::new(rules.clone()))));
        let heirs = &mut ancestor.as_mut().filter(|_| inherits)?.heirs;
        heirs.retain(|heir| heir.state.lock().judge.is_some());
        heirs.push(self.clone());
        warm_up.map(|warm_up| warm_up.id)
    }

    /// Begins an epoch, if this is the first step.
    #[inline]
    pub(super) fn begin_epoch(&self) {
        self.epoch
            .get_or_init(|| Epoch(EPOCH.fetch_add(1, Relaxed) + 1));
    }

    /// Notes that a step judges other threads.
    pub(super) fn reach_out(&self) {
        if !self.reaches.swap(true, Relaxed) {
            REACHING.fetch_add(1, Relaxed);
        }
    }

    /// Drops a guard that has taken no step, without a report.
    pub(super) fn withdraw(&self) {
        if self.state.lock().judge.take().is_some() {
            self.retire();
        }
    }

    /// Takes a guard that has ended off the list.
    pub(super) fn retire(&self) {
        GUARDS.lock().retain(|guard| guard.id != self.id);
        if self.reaches.swap(false, Relaxed) {
            REACHING.fetch_sub(1, Relaxed);
        }
        if self.settings.threads == Threads::All {
            REACHING_ALL.fetch_sub(1, Relaxed);
        }
    }
}

/// Ends the guards that are still live: those of the process, and of threads that still run.
pub(super) fn end_all() {
    let guards = GUARDS.lock().clone();
    guards.iter().for_each(Core::end_unclaimed);
}

fn end_guards_at_exit() {
    extern "C" fn at_exit() {
        context::mark_ending();
        let _ = std::panic::catch_unwind(|| {
            end_all();
            for file in Suppressions::all_loaded() {
                for entry in file.entries().iter().filter(|entry| !entry.is_used()) {
                    emit::notice(&notices::unused_suppression(entry));
                }
            }
            journal::process_ending();
        });
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { libc::atexit(at_exit) };
    });
}
