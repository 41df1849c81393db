//! Call stacks: captured as addresses, interned, and given names only when a report needs them.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod fast;
mod origin;
mod source_line;
mod symbols;
mod table;

#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) use origin::take_c_for_users_code;
use symbols::ReturnAddress;
pub(crate) use table::ProgramSymbols;
use table::{MOST_FRAMES, intern};

use crate::model::StackId;

/// The caller's stack. Call it with tracking off and no lock held.
#[inline]
pub(crate) fn capture() -> StackId {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    if let Some(stack) = fast::capture() {
        return stack;
    }
    intern(&walk())
}

#[inline(never)]
fn walk() -> Vec<ReturnAddress> {
    let mut addresses = Vec::with_capacity(MOST_FRAMES);
    backtrace::trace(|frame| {
        addresses.extend(Some(frame.ip() as usize).filter(|&address| address != 0));
        addresses.len() < MOST_FRAMES
    });
    addresses
}
