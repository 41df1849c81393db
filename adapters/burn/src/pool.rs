//! The gauge of a pool, whichever version of burn it belongs to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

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

        let pool = Arc::new(Pool {
            bytes_in_use,
            latest: before.into(),
            is_fresh: false.into(),
        });
        let flushed = pool.clone();
        let _hooks = Some([
            gpu_guard::flush(move || flushed.flush()),
            gpu_guard::gauge(name, move || pool.total()),
        ]);
        Ok(Self { _hooks })
    }
}

/// A reading waits for burn's threads, so it is also the flush, and serves the gauge if that comes next.
struct Pool<Read> {
    bytes_in_use: Read,
    latest: AtomicU64,
    is_fresh: AtomicBool,
}

impl<Read: Fn() -> Option<u64>> Pool<Read> {
    fn flush(&self) {
        self.read();
        self.is_fresh.store(true, Relaxed);
    }

    /// A guard on another thread calls no flush, and nor does one with no marked loop.
    fn total(&self) -> u64 {
        if !self.is_fresh.swap(false, Relaxed) {
            self.read();
        }
        self.latest.load(Relaxed)
    }

    /// If the device fails, the figure stands, and the program meets the error itself.
    fn read(&self) {
        (self.bytes_in_use)().inspect(|&bytes| self.latest.store(bytes, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[gpu_guard::guarded_test]
    fn a_guard_on_another_thread_sees_the_pool_grow() {
        static IN_USE: AtomicU64 = AtomicU64::new(0);
        let grow = |_| IN_USE.fetch_add(1 << 20, Relaxed);
        let _watch = Watch::__start("pool", || Some(IN_USE.load(Relaxed)), grow).unwrap();
        let run = move || support::judge(gpu_guard::Rule::NoLeak, 50, |_| _ = grow(0));
        let report = std::thread::spawn(run).join().unwrap();
        assert_eq!(report.violations.len(), 1, "{report}");
    }

    #[test]
    fn a_pool_that_does_not_show_the_probe_is_an_error() {
        let error = |usage| Watch::__start("", move || usage, drop).err();
        assert_eq!(error(None), Some(Error::NoPool));
        assert_eq!(error(Some(64)), Some(Error::ProbeUnseen));
    }
}
