//! The guard of a program that has no marked loop. A process has at most one, and it judges every thread.
//!
//! All that the program does falls between its steps, each of which begins and ends at once. They come inside the
//! program's allocations, where nothing can be read or printed, so a thread of the guard's own does that.

use std::mem::take;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::live::{Feed, LiveGuard};
use crate::config::keepers;
use crate::engine::{Alarm, Boundary, Judge, StepFinder, Work};
use crate::model::{Block, Ending, Layer, Reach};
use crate::report::Report;
use crate::session::{Event, Moment};

pub(crate) struct Unmarked {
    pub guard: Arc<LiveGuard>,
    /// The thread that reads and reports, and whether it is doing so now.
    pub ticker: Thread,
    pub is_ticking: AtomicBool,
    pub is_stopped: AtomicBool,
    pub reader: Option<Reader>,
    /// The stack of the thread that started the guard.
    pub home_stack: Range<u64>,
}

/// Takes the guard's report at its end, and the report so far now and then.
pub(crate) type Reader = fn(Report, Moment);

/// A gauge may wait for a lock that the program holds as it ends, so a tick is not awaited for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

impl Unmarked {
    /// Lets no tick begin, and waits for one that has.
    pub fn stop_ticking(&self) {
        self.is_stopped.store(true, SeqCst);
        let start = Instant::now();
        while self.is_ticking.load(SeqCst) && start.elapsed() < LONGEST_WAIT {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

/// A limit on the peak may be passed in every step, far more often than those can be reviewed.
const MOST_ALARMS: usize = 16;

static UNMARKED: OnceLock<Unmarked> = OnceLock::new();

/// Set by the launch of a kernel, and cleared when the guard has taken note of that.
static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);

pub(crate) fn set(unmarked: Unmarked) {
    UNMARKED.get_or_init(|| unmarked);
}

/// It stays when its guard has ended.
#[inline]
pub(crate) fn get() -> Option<&'static Unmarked> {
    UNMARKED.get()
}

#[inline]
pub(crate) fn guard() -> Option<&'static Arc<LiveGuard>> {
    get().map(|it| &it.guard)
}

#[inline]
pub(crate) fn note_launch() {
    if !HAS_LAUNCHED.load(Relaxed) {
        HAS_LAUNCHED.store(true, Relaxed);
    }
}

/// Whether a kernel has been launched since this was last asked.
#[inline]
pub(crate) fn take_launch() -> bool {
    let has_launched = HAS_LAUNCHED.load(Relaxed);
    if has_launched {
        HAS_LAUNCHED.store(false, Relaxed);
    }
    has_launched
}

impl Feed<'_> {
    /// Ends a step, if one ends before this block. `has_launched` says whether a kernel came since the one before.
    #[inline(always)]
    pub fn before_allocating(&mut self, block: &Block, has_launched: impl FnOnce() -> bool) {
        let state = &mut *self.state;
        // Events are watched only at times, so they would make the steps uneven.
        let Some(steps) = (state.unmarked.as_mut()).filter(|_| block.place.layer != Layer::Events)
        else {
            return;
        };
        let mut live = || state.cell.drain().map_or(0, |it| it.judge.live_blocks());
        let start = (block.place.is_from_driver()).then(|| steps.finder.use_device(&mut live));
        let boundary = (steps.finder).allocating((block.stack, block.size), has_launched(), live);
        if let Some(boundary) = start.flatten().or(boundary) {
            self.cross(boundary);
        }
    }

    /// Ends a step, if a tick of the clock is one. `on_host` is the work that the driver does not show.
    pub fn tick(&mut self, on_host: Work) {
        let work = match take_launch() {
            true => Work::OnDevice,
            false => on_host,
        };
        if let Some(boundary) = self
            .finder()
            .and_then(|(it, judge)| it.tick(work, judge.live_blocks()))
        {
            self.cross(boundary);
        }
    }

    fn finder(&mut self) -> Option<(&mut StepFinder, &Judge)> {
        let state = &mut *self.state;
        Some((
            &mut state.unmarked.as_mut()?.finder,
            &state.cell.drain()?.judge,
        ))
    }

    /// Whether a verdict now would take the loading of a model for a leak.
    pub fn has_only_set_up(&mut self) -> bool {
        self.finder().is_some_and(|(finder, judge)| {
            finder.has_only_set_up(HAS_LAUNCHED.load(Relaxed), judge.sizes_kept())
        })
    }

    /// Makes the latest step the last, and returns the alarms of the run. What has come since counts only
    /// towards the peak.
    pub fn stop_finding_steps(&mut self) -> Vec<Alarm> {
        if self.has_only_set_up() {
            self.cross(Boundary::SetUp);
        }
        let Some(session) = self.state.cell.drain() else {
            return Vec::new();
        };
        let (mut alarms, usage) = (session.last_alarms(), session.judge.usage());
        let limit = self.guard.settings.rules.peak;
        if limit.is_some_and(|limit| usage.iter().any(|it| it.peak > limit)) {
            self.take_step();
        }
        alarms.extend(
            self.state
                .unmarked
                .take()
                .into_iter()
                .flat_map(|it| it.alarms),
        );
        alarms
    }

    #[inline(never)]
    fn cross(&mut self, boundary: Boundary) {
        match boundary {
            Boundary::Steps(steps) => (0..steps).for_each(|_| self.take_step()),
            Boundary::SetUp => {
                self.take_step();
                self.send(Event::SetUpEnded);
            }
        }
    }

    fn take_step(&mut self) {
        let state = &mut *self.state;
        let (Some(steps), Some(session)) = (&mut state.unmarked, state.cell.drain()) else {
            return;
        };
        let step = session.judge.next_step();
        let (readings, devices) = (take(&mut steps.readings), take(&mut steps.devices));
        session.apply(Event::Timed(step, steps.started.elapsed()));
        self.send(Event::Began(step, Reach::All));
        if !devices.is_empty() {
            self.send(Event::Measured(&devices));
        }
        let alarms = self.send(Event::Ended(step, Ending::Ended, &readings));
        let is_scan_due = keepers::are_on() && step.0.is_power_of_two();
        if (!alarms.is_empty() || is_scan_due || self.guard.sampling.is_due(step))
            && let Some(unmarked) = get()
        {
            unmarked.ticker.unpark();
        }
        if let Some(steps) = &mut self.state.unmarked {
            let room = MOST_ALARMS.saturating_sub(steps.alarms.len());
            steps.alarms.extend(alarms.into_iter().take(room));
        }
    }
}
