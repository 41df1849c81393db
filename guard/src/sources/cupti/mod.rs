//! The driver watch: CUPTI calls [`callback`] while a [`Lease`] is held, and [`observe`] turns the
//! calls into events.

mod callback;
mod callers;
mod calls;
pub(crate) mod lease;
mod mapping;
mod objects;
mod observe;
pub(super) mod on_demand;
mod pace;
mod places;
mod shortcut;
mod streams;
mod switch;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::counters::Counters;
use crate::config::Rules;
use crate::model::{Memory, Source};
use crate::report::Notice;
use crate::runtime::guard::source::{MemorySource, Total, may_call_user};
use crate::sys::cuda::Driver;
use lease::{Lease, Unwatched};

/// CUPTI is checked after each step that made driver calls, and after this many that follow without
/// any. Then it is checked once in as many, so that a loop that never allocates pays next to nothing.
const QUIET_STEPS: u32 = 256;

/// The driver's calls as an ordinary guard watches them.
pub(super) struct DriverCalls {
    driver: &'static Driver,
    lease: Lease,
    /// What the guard watches instead once CUPTI has stopped.
    fallback: OnceLock<Counters>,
    /// What [`callback::activity`] was when a step last ended, and for how many steps it has been that.
    activity: AtomicU32,
    quiet_steps: AtomicU32,
    has_unchecked_steps: AtomicBool,
}

/// Starts the watch, for the rest of the process. `shows_work` asks it to tell of kernel launches too.
pub(super) fn start(driver: &'static Driver, shows_work: bool) -> Result<DriverCalls, Unwatched> {
    let lease = Lease::take(driver)?;
    if shows_work {
        lease.watch_work();
    }
    lease.keep_for_good();
    Ok(DriverCalls {
        driver,
        lease,
        fallback: OnceLock::new(),
        activity: AtomicU32::new(0),
        quiet_steps: AtomicU32::new(0),
        has_unchecked_steps: AtomicBool::new(false),
    })
}

impl DriverCalls {
    /// Falls back if CUPTI has stopped, and says whether that is news.
    #[inline(never)]
    fn check(&self) -> bool {
        if self.fallback.get().is_some() || !self.driver.is_in_use() || !may_call_user() {
            return false;
        }
        self.has_unchecked_steps.store(false, Relaxed);
        let fall_back = |why: &Unwatched| Counters::new(self.driver, Some(why.to_string()));
        match self.lease.check() {
            Ok(()) => self.lease.pace_events(self.quiet_steps.load(Relaxed) == 0),
            Err(why) => return self.fallback.set(fall_back(why)).is_ok(),
        }
        false
    }
}

impl MemorySource for DriverCalls {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        if let Some(counters) = self.fallback.get() {
            return counters.describe(rules);
        }
        let kinds = [Memory::Device, Memory::Pinned, Memory::Managed];
        let is_live = self.driver.is_in_use() && kinds.into_iter().any(|kind| rules.judges(kind));
        is_live.then(|| self.lease.source())
    }

    fn look_for_use(&self) {
        self.driver.look_for_use();
        if self.has_unchecked_steps.load(Relaxed) {
            self.check();
        }
        self.fallback.get().inspect(|it| it.look_for_use());
    }

    fn limits(&self, guard: &str) -> Vec<Notice> {
        (self.fallback.get()).map_or_else(Vec::new, |it| it.limits(guard))
    }

    fn can_fail(&self) -> bool {
        true
    }

    fn has_just_failed(&self) -> bool {
        let activity = callback::activity();
        let quiet_steps = match self.activity.load(Relaxed) == activity {
            true => self.quiet_steps.load(Relaxed).wrapping_add(1),
            false => 0,
        };
        self.activity.store(activity, Relaxed);
        self.quiet_steps.store(quiet_steps, Relaxed);
        self.has_unchecked_steps.store(true, Relaxed);
        (quiet_steps < QUIET_STEPS || quiet_steps.is_multiple_of(QUIET_STEPS)) && self.check()
    }

    fn is_polled(&self) -> bool {
        self.fallback.get().is_some()
    }

    fn restart(&self, has_company: &dyn Fn() -> bool) -> Vec<Total> {
        (self.fallback.get()).map_or_else(Vec::new, |it| it.restart(has_company))
    }

    fn read(&self) -> Vec<Total> {
        self.fallback.get().map_or_else(Vec::new, Counters::read)
    }
}
