//! The process's one subscription to CUPTI, which lasts while anything holds a lease on it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use super::callback::{self, Mode};
use super::callers::{self, Company};
use super::pace::Pace;
use super::{calls, observe, switch};
use crate::model::{Layer, Source};
use crate::runtime::process;
use crate::sys::cuda::Driver;
use crate::sys::cupti::{self, Code, Cupti, CuptiError, Subscription};
use crate::sys::lock::Tracking;

/// Why the driver's calls are not watched. The message ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unwatched {
    #[error(transparent)]
    Refused(#[from] CuptiError),
    #[error(
        "CUPTI stopped with its fatal error {0}, so some allocations went unseen. Name a \
         CUPTI library that suits the driver in `GPU_GUARD_CUPTI`"
    )]
    Died(Code),
    #[error(
        "CUPTI was shut down by something else in this process, such as a framework's profiler, so \
         some allocations went unseen. Run without that tool"
    )]
    ShutDown,
}

struct Leases {
    /// Set once the watch is kept for good, with the time at which the latest step ended.
    kept: Option<(Pace, Instant)>,
    subscription: Option<Subscription>,
    /// How the search for CUPTI ended. It is too slow to repeat.
    found: Option<Result<&'static Cupti, CuptiError>>,
}

/// CUPTI is called under this lock, so it is not one of the guard's own, and no callback takes it.
static LEASES: Mutex<Leases> = Mutex::new(Leases {
    kept: None,
    subscription: None,
    found: None,
});

/// It is outside the lock, which a lease cannot take in every place where it may be dropped.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Set for good when CUPTI has stopped: subscribing again could take it from whatever stopped it.
static LOSS: OnceLock<Unwatched> = OnceLock::new();

fn leases() -> MutexGuard<'static, Leases> {
    LEASES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the driver's calls watched. While any lease is held, each allocation and free in the process
/// reaches `runtime::ledger::events`, and so every guard that does not watch the counters.
///
/// The first lease attaches CUPTI, which takes over 10 ms and waits for the GPU. Dropping the last one only
/// unsubscribes, which leaves a small cost on each driver call. `cuptiFinalize` would remove that, but it
/// blocks every thread's driver calls until all queued kernels have run, and so would attaching again.
///
/// The driver's blocks are then forgotten, since their frees would go unseen: guards are told that they
/// were freed, so **read the verdict before dropping the lease**. Under a later lease they are blocks
/// from before the watch. Blocks of this crate's allocators stay live throughout.
///
/// Take and drop a lease outside the guard's locks, and outside a callback. One that is dropped with
/// tracking off, or as its thread or the process ends, leaves the watch on until another is dropped.
#[must_use]
pub(crate) struct Lease {
    driver: &'static Driver,
    cupti: &'static Cupti,
}

impl Lease {
    pub fn take(driver: &'static Driver) -> Result<Self, Unwatched> {
        let _untracked = Tracking::FreesOnly.limit();
        let mut leases = leases();
        if let Some(loss) = LOSS.get() {
            return Err(loss.clone());
        }
        let cupti = match &leases.subscription {
            Some(subscription) => subscription.cupti,
            None => leases.subscribe(driver)?,
        };
        HELD.fetch_add(1, SeqCst);
        Ok(Self { driver, cupti })
    }

    /// Keeps the watch on until the process ends, also when every lease has been dropped. This is what
    /// an ordinary guard does, so that a later guard knows the age and the stack of each block.
    pub fn keep_for_good(&self) {
        let mut leases = leases();
        if leases.subscription.is_some() && leases.kept.is_none() {
            leases.kept = Some((Pace::new(), Instant::now()));
            callback::open(Mode::OpenForGood);
            leases.watch_events(true, Company::None);
        }
    }

    /// Watches the calls that show work. Those that come most often pause when events do.
    pub fn watch_work(&self) {
        switch::WANTS_LAUNCHES.store(true, SeqCst);
        if let Some(subscription) = &leases().subscription {
            let calls = [&calls::LAUNCHES[..], &calls::GRAPH_LAUNCHES, &calls::WAITS].concat();
            (calls.into_iter()).for_each(|id| subscription.set_enabled(id, true));
        }
    }

    /// Starts or stops watching events, as their pace asks. Call it when a step ends, after [`Self::check`].
    pub fn pace_events(&self, has_made_calls: bool) {
        let Ok(mut leases) = LEASES.try_lock() else {
            return;
        };
        let Some((pace, last)) = &mut leases.kept else {
            return;
        };
        let earlier = std::mem::replace(last, Instant::now());
        let time = has_made_calls.then(|| *last - earlier);
        if let Some(is_on) = pace.step_ended(time, observe::KNOWN.owners.take_events()) {
            leases.watch_events(is_on, callers::company());
        }
    }

    /// What reports call the watch.
    pub fn source(&self) -> Source {
        let cupti = self.cupti.version();
        Source::Driver { cupti }
    }

    /// Makes sure that callbacks still come, for the price of one cheap driver call. Call it before
    /// trusting a verdict, outside the guard's locks. If they have stopped, the blocks are forgotten.
    pub fn check(&self) -> Result<(), &'static Unwatched> {
        if LOSS.get().is_none()
            && let Some(loss) = loss(self.driver)
        {
            let mut leases = leases();
            if leases.subscription.take().is_some() {
                callback::close();
                observe::forget();
            }
            LOSS.get_or_init(|| loss);
        }
        LOSS.get().map_or(Ok(()), Err)
    }
}

fn loss(driver: &Driver) -> Option<Unwatched> {
    let is_shut_down = || driver.is_in_use() && callback::is_silent(driver);
    (callback::fatal_error().map(Unwatched::Died))
        .or_else(|| is_shut_down().then_some(Unwatched::ShutDown))
}

impl Leases {
    /// Events that were made before a pause may end unseen in it, so they are forgotten at both its ends.
    fn watch_events(&self, is_on: bool, company: Company) {
        observe::ARE_EVENTS_WATCHED.store(is_on, SeqCst);
        observe::KNOWN.owners.end(|_, layer| layer == Layer::Events);
        (self.subscription.iter()).for_each(|it| switch::set(it, is_on, company));
    }

    fn subscribe(&mut self, driver: &Driver) -> Result<&'static Cupti, CuptiError> {
        let subscription = match self.found.clone() {
            Some(found) => found?.subscribe(callback::callback, calls::WATCHED)?,
            None => {
                let outcome = cupti::subscribe(driver, callback::callback, calls::WATCHED);
                self.found = Some(outcome.as_ref().map(|it| it.cupti).map_err(Clone::clone));
                outcome?
            }
        };
        callback::open(Mode::OpenForNow);
        Ok(self.subscription.insert(subscription).cupti)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let is_last = HELD.fetch_sub(1, SeqCst) == 1;
        if !is_last || Tracking::current() == Tracking::Off || process::is_ending() {
            return;
        }
        let _untracked = Tracking::FreesOnly.limit();
        let mut leases = leases();
        if HELD.load(SeqCst) > 0 || leases.kept.is_some() {
            return;
        }
        if let Some(subscription) = leases.subscription.take() {
            callback::close();
            self.driver.look_for_use();
            match loss(self.driver) {
                Some(loss) => _ = LOSS.set(loss),
                None => _ = subscription.end(),
            }
            observe::forget();
        }
    }
}

/// The CUPTI that a lease is held on.
#[cfg(feature = "system")]
pub(crate) fn in_use() -> Option<&'static Cupti> {
    leases().subscription.as_ref().map(|it| it.cupti)
}
