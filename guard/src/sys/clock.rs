//! Processor time, which stands still while other programs run. It is zero where the system has no such clock.

use std::time::Duration;

pub(crate) fn process_time() -> Duration {
    cfg_select! {
        unix => read(libc::CLOCK_PROCESS_CPUTIME_ID),
        _ => Duration::ZERO,
    }
}

pub(crate) fn thread_time() -> Duration {
    cfg_select! {
        unix => read(libc::CLOCK_THREAD_CPUTIME_ID),
        _ => Duration::ZERO,
    }
}

#[cfg(unix)]
fn read(clock: libc::clockid_t) -> Duration {
    // SAFETY: the struct is plain numbers, and the call writes only to it.
    let time = unsafe {
        let mut time = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
