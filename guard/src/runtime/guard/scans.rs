//! The scans of the heap that a guard keeps, to compare later ones with.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::keepers::Graph;

/// Under `no_leak` a guard scans after this many steps, and at each doubling of them.
const FIRST_SCAN: u64 = 8;

/// With this many, one is always early enough to compare with.
const KEPT_SCANS: usize = 3;

/// A guard's part of a scan.
#[derive(Clone)]
pub(crate) struct Scan {
    /// The number of steps that had ended.
    pub steps: u64,
    pub graph: Arc<Graph>,
}

#[derive(Default)]
pub(crate) struct Scans {
    /// Those at the baseline's end or at the doublings, oldest first.
    pub regular: Vec<Scan>,
    /// The step for which the last of those was tried, which the system may have refused.
    pub last_tried: u64,
    /// The latest one at the end of a loop or at a verdict.
    pub extra: Option<Scan>,
    /// While one of the guard's threads waits for a scan, its local variables.
    pub request: Option<Range<u64>>,
    /// What the latest scan that served the guard has made for it.
    pub answer: Option<Scan>,
}

impl Scans {
    pub fn latest(&self) -> Option<&Scan> {
        let scans = self.regular.last().into_iter().chain(&self.extra);
        scans.max_by_key(|scan| scan.steps)
    }

    /// The step after which the next regular scan is due under `no_leak`.
    pub fn next_doubling(&self) -> u64 {
        FIRST_SCAN.max(2 * self.last_tried)
    }

    pub fn add_regular(&mut self, scan: Scan) {
        let at = self.regular.partition_point(|it| it.steps <= scan.steps);
        self.regular.insert(at, scan);
        (self.regular).drain(..self.regular.len().saturating_sub(KEPT_SCANS));
    }
}
