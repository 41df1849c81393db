//! At which of a guard's steps the remainders are read, and what they then say to it.
//!
//! The leak check divides a run into some dozens of periods, and needs a reading or two in each. So the
//! readings thin out as the run goes on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::config::Settings;
use crate::model::{
    Check, DeviceTotals, Layer, Place, Reading, SignedBytes, Source, StepId, Threads, size,
};
use crate::runtime::process::remainders::{self, Measurement, Need, frameworks};
use crate::runtime::process::{harness, recording};
use crate::sys::lock::Lock;

/// There are this many readings in each doubling of the run.
const READINGS: u64 = 64;

/// They are never further apart than this many steps, so that a late leak shows, unless they are slow.
const WIDEST_STRIDE: u64 = 64;

pub(crate) struct Sampling {
    /// The first step at whose end a reading is due.
    next: AtomicU64,
    is_judging: bool,
    seen: Lock<Seen>,
}

#[derive(Default)]
struct Seen {
    /// What `allow` had added to each remainder by its latest reading.
    allowed: BTreeMap<Place, SignedBytes>,
    unseen: Vec<Layer>,
    frameworks: Vec<String>,
}

impl Sampling {
    /// Remainders are the whole process's, so only a guard that answers for all threads judges them. Any
    /// other reads the devices, if there is a trace to show them in.
    pub fn start(settings: &Settings) -> Self {
        let has_all_threads = match settings.threads {
            Threads::Auto => !harness::is_shared(),
            threads => threads == Threads::All,
        };
        let is_judging = has_all_threads && settings.rules.applies(Check::Leak);
        let mut seen = Seen::default();
        if is_judging {
            remainders::add_judge();
            seen.frameworks = frameworks::in_use();
        }
        Self {
            next: AtomicU64::new(if is_judging || recording::is_on() {
                0
            } else {
                u64::MAX
            }),
            is_judging,
            seen: Lock::new(seen),
        }
    }

    /// Call this once, when the guard ends.
    pub fn stop(&self) {
        if self.is_judging {
            remainders::remove_judge();
        }
    }

    #[inline]
    pub fn is_due(&self, step: StepId) -> bool {
        step.0 >= self.next.load(Relaxed)
    }

    /// Hold no lock.
    #[cold]
    pub fn take(&self, StepId(step): StepId) -> (Vec<Reading>, Vec<DeviceTotals>) {
        let stride = (step / READINGS + 1).next_power_of_two().div_ceil(2);
        let due = self.next.swap(
            (step + 1).next_multiple_of(stride.min(WIDEST_STRIDE)),
            Relaxed,
        );
        // Every other reading is enough for a verdict.
        let need = match due.is_multiple_of(2 * stride) {
            true if step < READINGS => Need::ShortRun,
            true => Need::LongRun,
            false => Need::Optional,
        };
        if !self.is_judging {
            return (Vec::new(), remainders::measure_devices(need).devices);
        }
        let Measurement {
            levels,
            devices,
            unseen,
        } = remainders::measure(need);
        // A library may be loaded at its first use.
        let frameworks = due.is_power_of_two().then(frameworks::in_use);
        let mut seen = self.seen.lock();
        if let Some(frameworks) = frameworks {
            seen.frameworks = frameworks;
        }
        seen.unseen.extend(unseen);
        seen.unseen.sort();
        seen.unseen.dedup();
        let readings = levels.into_iter().map(|(place, level)| {
            let earlier = seen.allowed.insert(place, level.allowed);
            Reading {
                allowed: size(level.allowed - earlier.unwrap_or(level.allowed)),
                ..Reading::new(place, size(level.bytes))
            }
        });
        (readings.collect(), devices)
    }

    /// What reports say of the remainders, if any that the guard judges has been read.
    pub fn source(&self, settings: &Settings) -> Option<Source> {
        let seen = self.is_judging.then(|| self.seen.lock())?;
        let is_judged = |layer: &Layer| settings.rules.judges(layer.remainder_of());
        let mut judged = Vec::from_iter(seen.allowed.keys().map(|it| it.layer).filter(is_judged));
        judged.sort();
        judged.dedup();
        let unseen = seen.unseen.iter().copied().filter(is_judged);
        (!judged.is_empty()).then(|| Source::Remainders {
            unseen: unseen.filter(|it| !judged.contains(it)).collect(),
            frameworks: seen.frameworks.clone(),
            judged,
        })
    }
}
