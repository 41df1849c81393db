//! The gauge of a pool, whichever version of burn it belongs to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_guard::{Hook, Tracker};

/// The length of the probe's tensor.
const PROBE_FLOATS: usize = 1024;

/// Why a pool cannot be watched. Each message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The back end has no pool, or its device has failed.
    #[error(
        "this device reports no pool; watch a working device of a GPU back end, or for a CPU back end \
         install `gpu_guard::Heap` instead"
    )]
    NoPool,
    /// The pool's total did not rise for the probe's tensor.
    #[error(
        "a probe tensor did not show in the pool's total; start the watch before other threads use the \
         device"
    )]
    ProbeUnseen,
}

/// Shows a pool to the guards that start on its thread, for as long as it lives.
#[must_use = "the pool is watched only until this is dropped"]
pub struct Watch {
    _hooks: Option<[Hook; 2]>,
}

impl Watch {
    /// `bytes_in_use` must first hand the thread's queued work to the pool. `probe` makes a tensor of so
    /// many floats.
    #[doc(hidden)]
    pub fn __start<Tensor>(
        name: &str,
        bytes_in_use: impl Fn() -> Option<u64> + Send + Sync + 'static,
        probe: impl FnOnce(usize) -> Tensor,
    ) -> Result<Self, Error> {
        if !Tracker::is_active() {
            return Ok(Self { _hooks: None });
        }
        let before = bytes_in_use().ok_or(Error::NoPool)?;
        let tensor = probe(PROBE_FLOATS);
        if bytes_in_use().ok_or(Error::NoPool)? <= before {
            return Err(Error::ProbeUnseen);
        }
        drop(tensor);

        // A reading waits for burn's threads, so it is also the flush, which guards call just before they
        // read a gauge. If the device fails, the figure stands, and the program meets the error itself.
        let reading = Arc::new(AtomicU64::new(before));
        let newest = reading.clone();
        let flush = move || _ = bytes_in_use().inspect(|&bytes| reading.store(bytes, Relaxed));
        let _hooks = Some([
            gpu_guard::flush(flush),
            gpu_guard::gauge(name, move || newest.load(Relaxed)),
        ]);
        Ok(Self { _hooks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_does_not_show_the_probe_is_an_error() {
        let error = |usage| Watch::__start("", move || usage, drop).err();
        assert_eq!(error(None), Some(Error::NoPool));
        assert_eq!(error(Some(64)), Some(Error::ProbeUnseen));
    }
}
