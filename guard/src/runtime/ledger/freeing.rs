//! A free that has begun, and that may still fail.

use super::blocks::{Address, Entry};
use super::counting::free;
use crate::runtime::process;
use crate::runtime::thread::attribution;
use crate::sys::lock::Tracking;

/// Holds a block while a call that may fail frees it. The block has to leave the live blocks before
/// the call, which can give its address to another thread.
pub(crate) struct Freeing<'a>(Option<Address<'a>>, Option<Entry>);

impl<'a> Freeing<'a> {
    pub const NONE: Self = Self(None, None);

    /// Takes the block at an address, and says whether there is one.
    #[inline(always)]
    pub(super) fn take(&mut self, address: Address<'a>) -> bool {
        self.0 = Some(address);
        // Nothing is there. Code to drop it would have the entry copied, which stalls the processor.
        std::mem::forget(std::mem::replace(&mut self.1, address.remove()));
        self.holds_a_block()
    }

    #[inline(always)]
    pub(super) fn holds_a_block(&self) -> bool {
        self.1.is_some()
    }

    /// Records the free, or puts the block back if the call failed. Says whether it held a block.
    #[inline(never)]
    pub fn end(&mut self, has_succeeded: bool) -> bool {
        let (Some(address), Some(entry)) = (self.0, &self.1) else {
            return false;
        };
        let _untracked = Tracking::Off.limit();
        if has_succeeded {
            process::catch_own_panic(
                #[inline(always)]
                || {
                    attribution::with(
                        #[inline(always)]
                        |during| free(entry, during),
                    )
                },
            );
            self.1 = None;
        } else {
            self.1.take().map(|entry| address.insert(entry));
        }
        true
    }
}
