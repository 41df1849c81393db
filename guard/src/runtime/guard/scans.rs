//! The scans of the heap that a guard keeps, to compare later ones with.

use std::sync::Arc;

use crate::engine::keepers::Graph;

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
    /// The step of the last of those that was tried, which the system may have refused.
    pub last_tried: u64,
    /// The latest one at the end of a loop or at a verdict.
    pub extra: Option<Scan>,
}

impl Scans {
    pub fn latest(&self) -> Option<&Scan> {
        let scans = self.regular.last().into_iter().chain(&self.extra);
        scans.max_by_key(|scan| scan.steps)
    }
}
