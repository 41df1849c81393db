//! Starts the guard of a program that has no marked loop, and is the thread that looks after it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::survey::survey;
use super::{keepers, out_of_memory, start, verdict};
use crate::config::{self, ConfigError, Options};
use crate::engine::Work;
use crate::model::{Reading, Role, Rule, Size, StepId, Threads, size};
use crate::runtime::guard::source::ForGuard;
use crate::runtime::guard::unmarked::{self, Reader, Unmarked};
use crate::runtime::guard::{FoundSteps, LiveGuard, polling};
use crate::runtime::ledger::backlog;
use crate::runtime::process::{self, recording};
use crate::session::{Moment, SessionHandle};
use crate::sys::lock::Tracking;
use crate::sys::{clock, heap_sums, memory, threads};

const TICK: Duration = Duration::from_millis(10);

/// A program has worked in a tick if it has had the processor for this long. Timers and polling take less.
const LEAST_WORK: Duration = Duration::from_millis(1);

/// A reader gets a new report when the run has grown by this part, or pauses. Making them takes at most the next.
const GROWTH_FOR_A_REPORT: u64 = 8;
const TIME_FOR_A_REPORT: u32 = 100;

/// Early reports take long, since they read debug information. A short run gets one this often all the same.
const LONGEST_FIRST_REST: Duration = Duration::from_millis(100);

/// Starts the guard, unless guards are off or the process has had one.
pub(crate) fn start(
    mut options: Options,
    sources: ForGuard,
    reader: Option<Reader>,
) -> Result<Option<Arc<LiveGuard>>, ConfigError> {
    let _untracked = Tracking::FreesOnly.limit();
    if unmarked::get().is_some() {
        return Ok(None);
    }
    (options.rules.rule, options.rules.finds_steps) = (Rule::NoLeak, true);
    options.threads = Threads::All;
    let Some(guard) = start::start(options, Role::SteadyState, sources)? else {
        return Ok(None);
    };
    let (go, wait) = mpsc::channel::<()>();
    let ticker = threads::spawn(move || {
        let _untracked = Tracking::FreesOnly.limit();
        let _ = wait.recv();
        unmarked::get().inspect(|it| Ticker::new(&it.guard).run(it));
    });
    let ticker = ticker.map_err(|it| ConfigError(format!("cannot start a thread: {it}")))?;
    // SAFETY: the function takes no arguments.
    unsafe { libc::atexit(stop) };
    guard.epoch.get_or_init(process::next_epoch);
    unmarked::set(Unmarked {
        guard: guard.clone(),
        ticker,
        is_ticking: AtomicBool::new(false),
        is_stopped: AtomicBool::new(false),
        reader,
        home_stack: memory::stack_bounds().unwrap_or_default(),
    });
    backlog::close();
    let report = || guard.drained(|it| it.report_so_far(Vec::new()));
    reader.inspect(|read| {
        report()
            .into_iter()
            .for_each(|it| read(it, Moment::Preview))
    });
    drop(go);
    guard.announce();
    Ok(Some(guard))
}

/// At the exit, CUPTI shuts down after this and before the guard ends. No tick may take that for its loss.
extern "C" fn stop() {
    if let Some(unmarked) = unmarked::get().filter(|_| !process::is_off()) {
        unmarked.stop_ticking();
        backlog::close();
    }
}

struct Ticker<'a> {
    guard: &'a Arc<LiveGuard>,
    started: Instant,
    next_tick: Instant,
    /// The processor time of all other threads, and the highest that the totals have been, at the last tick.
    time_used: Duration,
    highest: Size,
    /// The latest step that it has attended to.
    step: StepId,
    surveys_due_at: u64,
    /// The steps at the last tick and at the last report, and the earliest time for the next.
    steps_at_tick: u64,
    steps_reported: u64,
    next_report: Instant,
}

fn time_used() -> Duration {
    clock::process_time().saturating_sub(clock::thread_time())
}

impl<'a> Ticker<'a> {
    fn new(guard: &'a Arc<LiveGuard>) -> Self {
        Self {
            guard,
            started: Instant::now(),
            next_tick: Instant::now() + TICK,
            time_used: time_used(),
            highest: Size::ZERO,
            step: StepId(0),
            surveys_due_at: 1,
            steps_at_tick: 0,
            steps_reported: 0,
            next_report: Instant::now(),
        }
    }

    fn run(mut self, unmarked: &Unmarked) {
        loop {
            thread::park_timeout(self.next_tick.saturating_duration_since(Instant::now()));
            unmarked.is_ticking.store(true, SeqCst);
            if unmarked.is_stopped.load(SeqCst) {
                return unmarked.is_ticking.store(false, SeqCst);
            }
            process::catch_own_panic(|| {
                let is_tick = Instant::now() >= self.next_tick;
                self.attend(is_tick);
                if is_tick {
                    self.next_tick = Instant::now() + TICK;
                    unmarked.reader.inspect(|&it| self.report_so_far(it));
                }
            });
            unmarked.is_ticking.store(false, SeqCst);
        }
    }

    /// Gives the reader a report that will serve if the process is killed.
    fn report_so_far(&mut self, read: Reader) {
        let (StepId(steps), start) = (self.step, Instant::now());
        let has_paused = std::mem::replace(&mut self.steps_at_tick, steps) == steps;
        let news = steps - self.steps_reported;
        let is_due = news > 0 && (has_paused || news >= steps / GROWTH_FOR_A_REPORT);
        if !is_due || start < self.next_report {
            return;
        }
        let leaks = verdict::leaks_so_far(self.guard, Moment::Preview);
        if let Some(report) = self.guard.drained(|it| it.report_so_far(leaks)) {
            read(report, Moment::Preview);
        }
        let longest = LONGEST_FIRST_REST.max(self.started.elapsed() / GROWTH_FOR_A_REPORT as u32);
        self.next_report = Instant::now() + longest.min(start.elapsed() * TIME_FOR_A_REPORT);
        self.steps_reported = steps;
    }

    /// Does what a marked step's own thread would do at its end.
    fn attend(&mut self, is_tick: bool) {
        let guard = self.guard;
        // The program waits while a turn is being closed, so most of the work is done before that.
        backlog::catch_up();
        backlog::close();
        let gauges = self.read_totals();
        let has_failed = is_tick && guard.sources.has_one_just_failed();
        if is_tick {
            let work = self.work_on_host(gauges);
            guard.feed().tick(work);
        }
        let Some(steps) = guard.drained(|it| it.judge.ended_steps()) else {
            return;
        };
        let has_stepped = std::mem::replace(&mut self.step, StepId(steps)).0 != steps;
        let has_notice = {
            let state = &mut *guard.state.lock();
            (state.cell.drain()).is_some_and(|it| it.notices.len() > state.notices_shown)
        };
        if steps >= self.surveys_due_at || has_failed || has_notice {
            self.surveys_due_at = 2 * steps.max(1);
            survey(guard);
        }
        if has_stepped && config::keepers::are_on() {
            keepers::scan_if_due(guard);
        }
        out_of_memory::explain(guard);
        recording::write_out(|_| {});
        let take = |it: &mut FoundSteps| std::mem::take(&mut it.alarms);
        let alarms = guard.state.lock().unmarked.as_deref_mut().map(take);
        let news = verdict::report(guard, alarms.unwrap_or_default(), Moment::Running);
        // No panic could reach the program from this thread.
        verdict::raise(Vec::new(), news, false, None);
    }

    /// Leaves the readings for the next step's end, and returns the sum of the gauges.
    fn read_totals(&self) -> Size {
        let guard = self.guard;
        let totals = polling::read_totals(guard);
        let step = StepId(guard.drained(|it| it.judge.ended_steps()).unwrap_or(0));
        let sampled = guard
            .sampling
            .is_due(step)
            .then(|| guard.sampling.take(step));
        let (mut readings, devices) = sampled.unwrap_or_default();
        let mut feed = guard.feed();
        if let Some(between) = feed.state.steps.get(StepId::BETWEEN) {
            let samples = between.extras.take().unwrap_or_default();
            readings.extend({ samples }.samples.readings(&totals));
        }
        feed.update_watched();
        if let Some(steps) = &mut feed.state.unmarked {
            if !devices.is_empty() {
                steps.devices = devices;
            }
            readings
                .iter()
                .for_each(|it| replace(&mut steps.readings, *it));
        }
        totals.iter().map(|it| it.used).sum()
    }

    fn work_on_host(&mut self, gauges: Size) -> Work {
        let before = std::mem::replace(&mut self.time_used, time_used());
        let totals = gauges + heap_sums::sums().map_or(Size::ZERO, |it| size(it.small));
        let has_risen = totals > self.highest;
        self.highest = self.highest.max(totals);
        let watches_any = self.guard.drained(|it| !it.watched.is_empty()) == Some(true);
        match self.time_used >= before + LEAST_WORK && watches_any {
            _ if has_risen => Work::Total,
            true => Work::Processor(self.time_used - before),
            false => Work::None,
        }
    }
}

/// Puts a reading in the place of an earlier one that no step has taken.
fn replace(readings: &mut Vec<Reading>, mut reading: Reading) {
    let earlier = readings.extract_if(.., |it| it.place == reading.place);
    reading.allowed += earlier.map(|it| it.allowed).sum::<Size>();
    readings.push(reading);
}
