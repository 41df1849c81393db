//! The counters of the driver's pool: one total for each device, for the whole process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::config::Rules;
use crate::model::{Layer, Memory, Place, Size, Source};
use crate::report::{Notice, notices};
use crate::runtime::guard::source::{MemorySource, Total};
use crate::sys::cuda::{Counter, Driver};

/// Whether a pool has been seen to hold a block. Until then the counters show nothing: the device may
/// have no pool, or the program may allocate only with `cuMemAlloc`.
static IS_POOL_USED: AtomicBool = AtomicBool::new(false);

pub(super) struct Counters {
    driver: &'static Driver,
    /// Why they stand in for CUPTI. `None` if the user chose them, and so knows what they cover.
    fallback: Option<String>,
    /// Set for good when threads that the guard does not judge may have a part in them.
    is_shared: AtomicBool,
}

impl Counters {
    pub fn new(driver: &'static Driver, fallback: Option<String>) -> Self {
        Self {
            driver,
            fallback,
            is_shared: AtomicBool::new(false),
        }
    }

    fn totals(&self) -> impl Iterator<Item = Total> {
        self.driver.devices_in_use().filter_map(|device| {
            let counters = [Counter::Used, Counter::UsedHigh];
            let [used, high] = self.driver.read(device, counters)?;
            if used.max(high) > Size::ZERO && !IS_POOL_USED.load(Relaxed) {
                IS_POOL_USED.store(true, Relaxed);
            }
            let place = Place::device(device).at(Layer::Counters);
            let high = Some(high);
            Some(Total { place, used, high })
        })
    }
}

impl MemorySource for Counters {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        let is_live = IS_POOL_USED.load(Relaxed) && !self.is_shared.load(Relaxed);
        (is_live && rules.judges(Memory::Device)).then_some(Source::Counters)
    }

    fn look_for_use(&self) {
        self.driver.look_for_use();
        if !IS_POOL_USED.load(Relaxed) {
            self.totals().for_each(drop);
        }
    }

    fn limits(&self, guard: &str) -> Vec<Notice> {
        if !self.driver.is_in_use() {
            return Vec::new();
        }
        let is_blind = !IS_POOL_USED.load(Relaxed);
        let limits = [
            self.fallback.as_ref().map(notices::no_cupti),
            (self.is_shared.load(Relaxed)).then(|| notices::shared_counters(guard)),
            is_blind.then(|| notices::blind_counters(guard)),
        ];
        limits.into_iter().flatten().collect()
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn restart(&self, has_company: &dyn Fn() -> bool) -> Vec<Total> {
        if self.fallback.is_some() && has_company() {
            self.is_shared.store(true, Relaxed);
        }
        self.read()
    }

    fn read(&self) -> Vec<Total> {
        if self.is_shared.load(Relaxed) {
            return Vec::new();
        }
        self.totals().collect()
    }
}
