//! Reads the process's own memory through the kernel.
//!
//! Other threads may write to that memory or unmap it meanwhile, which would be undefined behaviour
//! if it were read through a reference or a pointer.

use std::io;
use std::ops::Range;

/// No system has smaller pages.
pub(crate) const PAGE: u64 = 4096;

/// Fills `words` from `address` on. A page that is not mapped reads as zeros.
pub(crate) fn read(mut address: u64, words: &mut [usize]) -> io::Result<()> {
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(words);
    while !rest.is_empty() {
        let mut done = read_some(address, rest)?;
        if done == 0 {
            done = rest.len().min((PAGE - address % PAGE) as usize);
            rest[..done].fill(0);
        }
        address += done as u64;
        rest = &mut rest[done..];
    }
    Ok(())
}

/// Reads up to the first page that is not mapped, and returns the number of bytes.
#[cfg(target_os = "linux")]
fn read_some(address: u64, into: &mut [u8]) -> io::Result<usize> {
    let iov_len = into.len();
    let [local, remote] = [into.as_mut_ptr().cast(), address as *mut _]
        .map(|iov_base| libc::iovec { iov_base, iov_len });
    loop {
        // SAFETY: the kernel writes only to `into`, and checks the other address itself.
        let done = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        match usize::try_from(done).map_err(|_| io::Error::last_os_error()) {
            Ok(done) => return Ok(done),
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => return Ok(0),
            // Under gVisor, a signal can interrupt it.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(io::Error::other(format!("`process_vm_readv`: {error}"))),
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn read_some(_: u64, _: &mut [u8]) -> io::Result<usize> {
    Err(io::Error::other("only Linux has `process_vm_readv`"))
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
type ProgramHeader = libc::Elf64_Phdr;
#[cfg(all(target_os = "linux", target_pointer_width = "32"))]
type ProgramHeader = libc::Elf32_Phdr;

/// Visits the loaded program and libraries for as long as `visit` returns true.
#[cfg(target_os = "linux")]
pub(crate) fn each_library<F: FnMut(&libc::dl_phdr_info, &[ProgramHeader]) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info, &[ProgramHeader]) -> bool>(
        library: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid record of that many headers, and the pointer that it was given.
        unsafe {
            let headers =
                std::ptr::slice_from_raw_parts((*library).dlpi_phdr, (*library).dlpi_phnum.into());
            (!(*visit.cast::<F>())(&*library, headers.as_ref().unwrap_or_default())).into()
        }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// The paths of the loaded libraries.
pub(crate) fn library_files() -> Vec<String> {
    cfg_select! {
        target_os = "linux" => {
            let mut files = Vec::new();
            each_library(|library, _| {
                // SAFETY: the loader's strings are null or terminated.
                let path = unsafe { library.dlpi_name.as_ref().map(|it| std::ffi::CStr::from_ptr(it)) };
                files.push(path.unwrap_or_default().to_string_lossy().into_owned());
                true
            });
            files
        }
        _ => Vec::new(),
    }
}

/// The writable segments of the program or library that this crate is part of: Rust's statics.
#[cfg(target_os = "linux")]
pub(crate) fn statics() -> Vec<Range<u64>> {
    static OURS: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(0);
    let mut found: Vec<Range<u64>> = Vec::new();
    each_library(|library, headers| {
        found.clear();
        for header in headers {
            if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0 {
                let start = library.dlpi_addr.wrapping_add(header.p_vaddr);
                found.push(start as _..(start + header.p_memsz) as _);
            }
        }
        !found.iter().any(|it| it.contains(&(OURS.as_ptr() as u64)))
    });
    found
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn statics() -> Vec<Range<u64>> {
    Vec::new()
}

/// Calls `found` with all that precedes each `text` among the program's constants. `None` where they cannot be searched.
#[cfg(target_os = "linux")]
pub(crate) fn find_in_constants(text: &[u8], mut found: impl FnMut(&[u8])) -> Option<()> {
    // The program comes before its libraries.
    each_library(|program, headers| {
        let is_constant = |it: &&ProgramHeader| {
            it.p_type == libc::PT_LOAD && it.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
        };
        // Only some linkers put constants among the code, which is far larger.
        let are_apart = headers
            .iter()
            .filter(is_constant)
            .any(|it| it.p_flags & libc::PF_X == 0);
        let segments = headers.iter().filter(is_constant);
        for it in segments.filter(|it| !are_apart || it.p_flags & libc::PF_X == 0) {
            let start = program.dlpi_addr.wrapping_add(it.p_vaddr) as *const u8;
            // SAFETY: the segment is mapped and readable, and nothing writes to it.
            let bytes = unsafe { std::slice::from_raw_parts(start, it.p_memsz as _) };
            memchr::memmem::find_iter(bytes, text).for_each(|at| found(&bytes[..at]));
        }
        false
    });
    Some(())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn find_in_constants(_: &[u8], _: impl FnMut(&[u8])) -> Option<()> {
    None
}

/// The calling thread's whole stack.
#[cfg(target_os = "linux")]
pub(crate) fn stack_bounds() -> Option<Range<u64>> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut base, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after they were filled in.
    let found = unsafe {
        libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 && {
            let found = libc::pthread_attr_getstack(attributes.as_ptr(), &mut base, &mut size) == 0;
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            found
        }
    };
    found.then(|| base as u64..base as u64 + size as u64)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn stack_bounds() -> Option<Range<u64>> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_cannot_be_read_gives_zeros_and_the_next_is_still_read() {
        // SAFETY: the mapping is this test's own, and is written only where it is writable.
        let (start, page) = unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE);
            let start = libc::mmap(0 as _, 3 * page, access, kind | libc::MAP_ANON, -1, 0);
            start.cast::<u8>().write_bytes(0xff, 3 * page);
            assert_eq!(libc::mprotect(start.add(page), page, libc::PROT_NONE), 0);
            (start as u64, page / size_of::<usize>())
        };
        let mut words = vec![7; 3 * page];
        read(start, &mut words).unwrap();
        let expected = [usize::MAX, 0, usize::MAX].map(|it| vec![it; page]);
        assert_eq!(words, expected.concat());
    }
}
