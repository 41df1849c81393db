//! Call stacks: captured as addresses, interned, and given names only when a report needs them.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod fast;
mod origin;
mod symbols;

use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::engine::StackId;
use crate::sync::Lock;

pub(crate) use symbols::frames;

/// Deeper stacks keep their innermost frames, where the line to blame is.
const MOST_FRAMES: usize = 128;

type ReturnAddress = usize;

struct Interner {
    ids: FxHashMap<Arc<[ReturnAddress]>, StackId>,
    stacks: Vec<Arc<[ReturnAddress]>>,
}

static INTERNER: Lock<Interner> = Lock::new(Interner {
    ids: FxHashMap::with_hasher(FxBuildHasher),
    stacks: Vec::new(),
});

/// The caller's stack. Call it with the sources blinded and no lock held.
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

fn intern(addresses: &[ReturnAddress]) -> StackId {
    let mut interner = INTERNER.lock();
    if let Some(&known) = interner.ids.get(addresses) {
        return known;
    }
    let Ok(number) = u32::try_from(interner.stacks.len() + 1) else {
        return StackId::NONE;
    };
    let stack: Arc<[ReturnAddress]> = addresses.into();
    interner.stacks.push(stack.clone());
    interner.ids.insert(stack, StackId(number));
    StackId(number)
}

fn addresses(stack: StackId) -> Arc<[ReturnAddress]> {
    let index = (stack.0 as usize).checked_sub(1);
    index
        .and_then(|index| INTERNER.lock().stacks.get(index).cloned())
        .unwrap_or_default()
}
