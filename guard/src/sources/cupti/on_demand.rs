//! The driver's calls under `watch = "adaptive"`, which holds a lease only while it takes stacks.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::lease::{Lease, Unwatched};
use crate::config::Rules;
use crate::model::{Memory, Source};
use crate::report::{Notice, notices};
use crate::runtime::guard::source::MemorySource;
use crate::sys::cuda::Driver;

pub(crate) struct OnDemand {
    driver: &'static Driver,
    lease: Mutex<Option<Lease>>,
    /// Set by its first lease.
    source: OnceLock<Source>,
    failure: OnceLock<Unwatched>,
}

impl OnDemand {
    pub fn new(driver: &'static Driver) -> Self {
        let (lease, source, failure) = Default::default();
        Self {
            driver,
            lease,
            source,
            failure,
        }
    }
}

impl MemorySource for OnDemand {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        self.source
            .get()
            .filter(|_| rules.judges(Memory::Device))
            .cloned()
    }

    fn limits(&self, _guard: &str) -> Vec<Notice> {
        self.failure
            .get()
            .map(notices::no_cupti)
            .into_iter()
            .collect()
    }

    fn set_window_open(&self, is_open: bool) {
        let mut lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner);
        *lease = match is_open.then(|| Lease::take(self.driver)) {
            Some(Ok(lease)) => {
                self.source.get_or_init(|| lease.source());
                Some(lease)
            }
            Some(Err(why)) => {
                self.failure.get_or_init(|| why);
                None
            }
            None => None,
        };
    }
}
