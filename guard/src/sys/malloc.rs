//! What C libraries hold of glibc's `malloc`, which is all of it less Rust's own bytes.

use std::hint::black_box;

use super::heap_sums;
use crate::model::SignedBytes;

/// Above the sizes that glibc caches on each thread, below those that it maps apart, and unlike a program's own.
const PROBE: usize = 77_777;

/// Two readings agree if they differ by less than this.
const JITTER: u128 = 4096;

const MOST_PROBES: usize = 50;
const MOST_READINGS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Malloc {
    in_use: fn() -> SignedBytes,
    /// Whether Rust's blocks come from it too, as they do unless the program has another allocator.
    serves_rust: bool,
}

impl Malloc {
    /// `None` unless the process's `malloc` is that of glibc 2.33 or later.
    pub fn find() -> Option<Self> {
        let in_use = glibc::statistics()?;
        // Other threads may allocate meanwhile, so a probe is repeated until its answer is clear.
        let serves = |while_held: &dyn Fn() -> SignedBytes| {
            (0..MOST_PROBES).find_map(|_| {
                let before = in_use();
                let rise = while_held() - before;
                let is_near = |bytes: usize| rise.abs_diff(bytes as SignedBytes) < JITTER;
                (is_near(PROBE) || is_near(0)).then(|| is_near(PROBE))
            })
        };
        // SAFETY: the block is only freed.
        let in_c = || unsafe {
            let block = black_box(libc::malloc(PROBE));
            (in_use(), libc::free(block)).0
        };
        let in_rust = || (black_box(Vec::<u8>::with_capacity(PROBE)), in_use()).1;
        let serves_rust = serves(&in_c)?.then(|| serves(&in_rust))??;
        Some(Self {
            in_use,
            serves_rust,
        })
    }

    /// `None` if other threads allocate too fast for two readings to agree. An `earlier` one can be the first of
    /// the two, which halves the time while nothing changes.
    pub fn beyond_rust(self, earlier: Option<SignedBytes>) -> Option<SignedBytes> {
        let read = || {
            let rust = heap_sums::sums().filter(|_| self.serves_rust);
            (self.in_use)() - rust.map_or(0, |it| it.all)
        };
        let mut last = earlier.unwrap_or_else(read);
        (0..MOST_READINGS).find_map(|_| {
            let earlier = std::mem::replace(&mut last, read());
            (earlier.abs_diff(last) < JITTER).then_some(last)
        })
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::sync::LazyLock;

    use libloading::os::unix::Library;

    use crate::model::SignedBytes;

    /// It is looked up at run time, so that a program still starts with an older glibc.
    static MALLINFO: LazyLock<Option<extern "C" fn() -> libc::mallinfo2>> =
        // SAFETY: the signature is glibc's.
        LazyLock::new(|| unsafe { Library::this().get("mallinfo2").ok().map(|it| *it) });

    pub fn statistics() -> Option<fn() -> SignedBytes> {
        let in_use = || {
            MALLINFO
                .map(|it| it())
                .map_or(0, |it| (it.uordblks + it.hblkhd) as _)
        };
        MALLINFO.and(Some(in_use))
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod glibc {
    pub fn statistics() -> Option<fn() -> crate::model::SignedBytes> {
        None
    }
}
