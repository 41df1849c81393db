//! The unwind tables of the loaded program and libraries, read in place.

use std::ops::Range;

use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};

use crate::sys::memory::each_library;

/// A table is read only for an address on the stack, whose library therefore is still loaded.
type Unwinder = UnwinderX86_64<&'static [u8]>;

/// How many libraries the process has loaded and unloaded so far.
type Generation = (u64, u64);

#[derive(Default)]
pub(super) struct Modules {
    unwinder: Unwinder,
    generation: Option<Generation>,
}

impl Modules {
    /// An unwinder that knows every library that is loaded now.
    pub fn current(&mut self) -> &Unwinder {
        let mut generation = None;
        each_library(|library, _| {
            generation = Some((library.dlpi_adds, library.dlpi_subs));
            false
        });
        if generation != self.generation {
            *self = Self {
                unwinder: Unwinder::new(),
                generation,
            };
            each_library(|library, headers| {
                if let Some(module) = module(library, headers) {
                    self.unwinder.add_module(module);
                }
                true
            });
        }
        &self.unwinder
    }
}

fn module(
    library: &libc::dl_phdr_info,
    headers: &[libc::Elf64_Phdr],
) -> Option<Module<&'static [u8]>> {
    let segments = |kind| {
        let headers = headers.iter().filter(move |it| it.p_type == kind);
        headers.map(|header| header.p_vaddr..header.p_vaddr + header.p_memsz)
    };
    let loaded = |address: u64| library.dlpi_addr.wrapping_add(address);
    let bytes = |range: &Range<u64>| {
        let (start, len) = (loaded(range.start), range.end - range.start);
        // SAFETY: both ranges below lie in a loaded, read-only segment.
        unsafe { std::slice::from_raw_parts(start as *const u8, len as usize) }
    };
    let index = segments(libc::PT_GNU_EH_FRAME).next()?;
    // Version 1, then the table's address as a signed 32-bit offset, as every linker writes it.
    let &[1, 0x1b, _, _, a, b, c, d, ..] = bytes(&index) else {
        return None;
    };
    let start = (index.start + 4).checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?;
    let table = start..segments(libc::PT_LOAD).find(|it| it.contains(&start))?.end;
    let whole = segments(libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    let sections = ExplicitModuleSectionInfo {
        eh_frame: Some(bytes(&table)),
        eh_frame_svma: Some(table),
        eh_frame_hdr: Some(bytes(&index)),
        eh_frame_hdr_svma: Some(index),
        ..Default::default()
    };
    let (range, base) = (loaded(whole.start)..loaded(whole.end), library.dlpi_addr);
    Some(Module::new(String::new(), range, base, sections))
}
