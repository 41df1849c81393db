//! Clears new memory of what it held before, without making it resident.

/// Asking the system which pages are resident costs about as much as writing this many bytes.
const ALWAYS_WRITTEN: usize = 256 << 10;

/// Allocators map anything larger afresh. Some sandboxes call every page resident, so it is not asked about.
#[cfg(unix)]
const LARGEST_REUSED: usize = 32 << 20;

/// Writes zeros to the bytes that may hold old values. A page that is not resident has none, unless it is in swap.
///
/// # Safety
/// The `length` bytes from `start` on may be written.
#[inline]
pub(crate) unsafe fn old_values(start: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match length {
            ..=ALWAYS_WRITTEN => start.write_bytes(0, length),
            #[cfg(unix)]
            _ if length <= LARGEST_REUSED => resident_pages(start, length),
            _ => {}
        }
    }
}

/// # Safety
/// The same.
#[cfg(unix)]
#[inline(never)]
unsafe fn resident_pages(start: *mut u8, length: usize) {
    const PAGES_AT_ONCE: usize = 512;
    // SAFETY: it has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (first, end) = (start.addr(), start.addr() + length);
    for from in (first - first % page..end).step_by(PAGES_AT_ONCE * page) {
        let to = end.min(from + PAGES_AT_ONCE * page);
        // If the call fails, every page counts as resident.
        let mut states = [1u8; PAGES_AT_ONCE];
        // SAFETY: the kernel checks the range, and writes a byte for each of its pages.
        unsafe { libc::mincore(from as *mut _, to - from, states.as_mut_ptr().cast()) };
        for (at, state) in (from..to).step_by(page).zip(states) {
            if state & 1 == 1 {
                let part = at.max(first)..to.min(at + page);
                // SAFETY: the part lies within the caller's bytes.
                unsafe { start.add(part.start - first).write_bytes(0, part.len()) };
            }
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_bytes_that_are_given_are_cleared() {
        for length in [100, ALWAYS_WRITTEN + 1, (5 << 20) + 77] {
            let mut bytes = vec![7u8; length + 20];
            // SAFETY: the bytes are the vector's.
            unsafe { old_values(bytes.as_mut_ptr().add(10), length) };
            assert!(bytes == [vec![7; 10], vec![0; length], vec![7; 10]].concat());
        }
    }
}
