//! Sources that give only totals: the counters of the driver's pool, and the user's gauges.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::context::{self, Context, Entered, Frame};
use super::core::{Core, Extras, GUARDS};
use crate::driver::cuda::{self, Counter, Driver};
use crate::engine::Reading;
use crate::sync::Sight;
use crate::watch::{self, Access};
use crate::{Layer, Memory, Place, Reach, Size, Source, Watch};

pub(super) enum Hook {
    Gauge {
        name: String,
        read: Box<dyn Fn() -> u64 + Send + Sync>,
    },
    Flush(Box<dyn Fn() + Send + Sync>),
}

/// Offers a hook to the guards that start on this thread, and keeps it alive for them.
pub(crate) struct HookHandle {
    _entered: Entered,
    _hook: Arc<Hook>,
}

impl HookHandle {
    pub fn gauge(name: &str, read: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self::new(Hook::Gauge {
            name: name.to_owned(),
            read: Box::new(read),
        })
    }

    pub fn flush(flush: impl Fn() + Send + Sync + 'static) -> Self {
        Self::new(Hook::Flush(Box::new(flush)))
    }

    fn new(hook: Hook) -> Self {
        let hook = Arc::new(hook);
        Self {
            _entered: Entered::new(|key| Frame::Hook(key, Arc::downgrade(&hook))),
            _hook: hook,
        }
    }
}

/// One guard's counters and hooks.
pub(super) struct Meters {
    counters: Option<&'static Driver>,
    /// Whether the user chose the counters, and so knows that they are the whole process's.
    chosen: bool,
    /// Set for good when others may have a part in the counters.
    shared: AtomicBool,
    gauges: Vec<(String, Weak<Hook>)>,
    flushes: Vec<Weak<Hook>>,
}

/// What a counter or a gauge says now.
#[derive(Clone, Copy)]
pub(super) struct Total {
    place: Place,
    used: Size,
    /// The most since the counter was last reset.
    high: Option<Size>,
}

/// What is known of the totals during one step.
#[derive(Default)]
pub(super) struct Samples(Vec<Sample>);

#[derive(Clone, Copy)]
struct Sample {
    place: Place,
    start: Size,
    /// `None` once an `allow` has a part in it.
    high: Option<Size>,
    allowed: Size,
}

impl Meters {
    /// Starts the driver watch, unless the counters are chosen.
    pub fn new(watch: Watch) -> Self {
        let chosen = watch == Watch::Counters;
        let counters = chosen || matches!(watch::start(), Access::CountersOnly(_));
        let mut meters = Self {
            counters: cuda::driver().filter(|_| counters),
            chosen,
            shared: AtomicBool::new(false),
            gauges: Vec::new(),
            flushes: Vec::new(),
        };
        let hooks = context::with(|context| {
            let hooks = context.frames.iter().filter_map(|frame| match frame {
                Frame::Hook(_, hook) => hook.upgrade(),
                _ => None,
            });
            hooks.collect::<Vec<_>>()
        });
        for hook in hooks.into_iter().flatten() {
            match &*hook {
                Hook::Gauge { name, .. } => {
                    meters.gauges.push((name.clone(), Arc::downgrade(&hook)))
                }
                Hook::Flush(_) => meters.flushes.push(Arc::downgrade(&hook)),
            }
        }
        meters
    }

    pub fn uses_counters(&self) -> bool {
        self.counters.is_some() && !self.shared.load(Relaxed)
    }

    pub fn gauges(&self) -> impl Iterator<Item = Source> {
        self.gauges
            .iter()
            .map(|(name, _)| Source::Gauge { name: name.clone() })
    }

    #[inline]
    pub fn has_hooks(&self) -> bool {
        !self.flushes.is_empty()
    }

    /// Has the frameworks finish their queued work, unless the thread is going down.
    pub fn flush(&self) {
        for hook in self
            .flushes
            .iter()
            .filter(|_| may_call_hooks())
            .filter_map(Weak::upgrade)
        {
            if let Hook::Flush(flush) = &*hook {
                flush();
            }
        }
    }

    #[inline]
    pub fn begin(&self, guard: &Core, context: &Context, reach: Reach) -> Option<Box<Extras>> {
        let samples = self.restart_counters(self.counters?, guard, context, reach);
        Some(Box::new(Extras {
            samples,
            ..Extras::default()
        }))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.counters.is_none() && self.gauges.is_empty()
    }

    fn restart_counters(
        &self,
        driver: &Driver,
        guard: &Core,
        context: &Context,
        reach: Reach,
    ) -> Samples {
        let has_company = || {
            context.tasks().next().is_some()
                || GUARDS.lock().iter().any(|other| other.home != guard.home)
        };
        if !self.chosen && reach == Reach::Current && has_company() {
            self.shared.store(true, Relaxed);
        }
        let totals = self.read_counters();
        // The high mark is about to be reset under the steps that enclose this one.
        for (outer, step) in context.steps() {
            if let Some(open) = outer.state.lock().open(step) {
                totals
                    .iter()
                    .for_each(|total| open.extras().samples.raise(total));
            }
        }
        totals
            .iter()
            .filter_map(|total| total.place.device)
            .for_each(|device| driver.reset_used_high(device));
        let samples = totals.iter().map(|total| Sample {
            start: total.used,
            ..Sample::new(total.place)
        });
        Samples(samples.collect())
    }

    fn read_counters(&self) -> Vec<Total> {
        let Some(driver) = self.counters.filter(|_| self.uses_counters()) else {
            return Vec::new();
        };
        let totals = driver.devices_in_use().filter_map(|device| {
            let [used, high] = driver.read(device, [Counter::Used, Counter::UsedHigh])?;
            Some(Total {
                place: Place::device(device).at(Layer::Counters),
                used,
                high: Some(high),
            })
        });
        totals.collect()
    }

    /// Reads every counter and gauge. Hold no lock: a gauge is the user's code.
    #[inline]
    pub fn read(&self) -> Vec<Total> {
        if self.is_empty() {
            return Vec::new();
        }
        let _quiet = Sight::FreesOnly.limit();
        let mut totals = self.read_counters();
        for (number, (_, hook)) in (0..).zip(&self.gauges).filter(|_| may_call_hooks()) {
            if let Some(Hook::Gauge { read, .. }) = hook.upgrade().as_deref() {
                let place = Place {
                    memory: Memory::Device,
                    device: None,
                    layer: Layer::Gauge(number),
                };
                totals.push(Total {
                    place,
                    used: Size::bytes(read()),
                    high: None,
                });
            }
        }
        totals
    }
}

fn may_call_hooks() -> bool {
    !std::thread::panicking() && !context::is_ending()
}

impl Sample {
    fn new(place: Place) -> Self {
        Self {
            place,
            start: Size::ZERO,
            high: Some(Size::ZERO),
            allowed: Size::ZERO,
        }
    }
}

impl Samples {
    fn of(&mut self, place: Place) -> &mut Sample {
        let index = self
            .0
            .iter()
            .position(|sample| sample.place == place)
            .unwrap_or_else(|| {
                self.0.push(Sample::new(place));
                self.0.len() - 1
            });
        &mut self.0[index]
    }

    fn raise(&mut self, total: &Total) {
        let sample = self.of(total.place);
        sample.high = sample.high.zip(total.high).map(|(high, now)| high.max(now));
    }

    /// Notes what the totals were on either side of an `allow`.
    pub fn allow(&mut self, before: &[Total], after: &[Total]) {
        for total in after {
            let before = before.iter().find(|before| before.place == total.place);
            let sample = self.of(total.place);
            sample.allowed += total.used - before.map_or(Size::ZERO, |before| before.used);
            sample.high = None;
        }
    }

    #[inline]
    pub fn readings(mut self, totals: &[Total]) -> Vec<Reading> {
        if totals.is_empty() {
            return Vec::new();
        }
        let readings = totals.iter().map(|total| {
            self.raise(total);
            let Sample {
                place,
                start,
                high,
                allowed,
            } = *self.of(total.place);
            Reading {
                place,
                used: total.used,
                transient: high.map(|high| high - start.max(total.used)),
                allowed,
            }
        });
        readings.collect()
    }
}
