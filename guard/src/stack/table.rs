//! The process's table of stacks: each is interned once, and named when a report first needs it.

use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::symbols::{self, ReturnAddress};
use super::{origin, source_line};
use crate::model::{Frame, Frames, StackId, Symbols};
use crate::sys::lock::{Lock, Tracking};

/// Deeper stacks keep their innermost frames, where the line to blame is.
pub(super) const MOST_FRAMES: usize = 128;

/// Every stack that the process has captured, and the names that have been looked up.
struct Stacks {
    ids: FxHashMap<Arc<[ReturnAddress]>, StackId>,
    addresses: Vec<Arc<[ReturnAddress]>>,
    stack_frames: FxHashMap<StackId, Frames>,
    /// Each frame that those stacks have, once.
    frames: FxHashSet<Arc<Frame>>,
    address_frames: FxHashMap<ReturnAddress, Arc<[Frame]>>,
}

static STACKS: Lock<Stacks> = Lock::new(Stacks {
    ids: FxHashMap::with_hasher(FxBuildHasher),
    addresses: Vec::new(),
    stack_frames: FxHashMap::with_hasher(FxBuildHasher),
    frames: FxHashSet::with_hasher(FxBuildHasher),
    address_frames: FxHashMap::with_hasher(FxBuildHasher),
});

pub(super) fn intern(addresses: &[ReturnAddress]) -> StackId {
    let mut stacks = STACKS.lock();
    if let Some(&known) = stacks.ids.get(addresses) {
        return known;
    }
    let Ok(number) = u32::try_from(stacks.addresses.len() + 1) else {
        return StackId::NONE;
    };
    let stack: Arc<[ReturnAddress]> = addresses.into();
    stacks.addresses.push(stack.clone());
    stacks.ids.insert(stack, StackId(number));
    StackId(number)
}

pub(super) fn addresses(stack: StackId) -> Arc<[ReturnAddress]> {
    let index = (stack.0 as usize).checked_sub(1);
    index
        .and_then(|index| STACKS.lock().addresses.get(index).cloned())
        .unwrap_or_default()
}

/// The names that the running program's debug information gives.
///
/// Use it with no lock held, and never from the global allocator: the symboliser has a lock of its
/// own, under which it allocates.
pub(crate) struct ProgramSymbols;

impl ProgramSymbols {
    /// A stack's frames, for a caller that needs them only once.
    pub fn look_up(stack: StackId) -> Vec<Frame> {
        let _untracked = Tracking::FreesOnly.limit();
        let mut frames = Vec::new();
        for &address in addresses(stack).iter() {
            let resolve = || with_room(|| symbols::resolve(address)).into();
            frames.extend_from_slice(&cached(|all| &mut all.address_frames, address, resolve));
        }
        origin::mark_dependencies(&mut frames);
        origin::tidy(frames)
    }

    /// Frees the debug information that has been read, and keeps the names that were looked up. While
    /// it is held, its many small blocks fragment the heap, which slows the program's own allocations.
    pub fn unload() {
        let _untracked = Tracking::FreesOnly.limit();
        with_room(backtrace::clear_symbol_cache);
    }
}

impl Symbols for ProgramSymbols {
    fn frames(&self, stack: StackId) -> Frames {
        let _untracked = Tracking::FreesOnly.limit();
        let look_up = || Self::look_up(stack).into_iter().map(shared).collect();
        cached(|all| &mut all.stack_frames, stack, look_up)
    }

    fn frames_once(&self, stack: StackId) -> Frames {
        let known = STACKS.lock().stack_frames.get(&stack).cloned();
        known.unwrap_or_else(|| Self::look_up(stack).into_iter().collect())
    }

    fn source_line(&self, frame: &Frame) -> Option<String> {
        source_line::read(frame)
    }
}

/// Runs `work` on a larger stack if the thread's has little left. Reading debug or unwind information
/// takes more than a small thread has, above all in a debug build.
pub(super) fn with_room<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 << 10, 1 << 20, work)
}

fn shared(frame: Frame) -> Arc<Frame> {
    let known = &mut STACKS.lock().frames;
    known.get(&frame).cloned().unwrap_or_else(|| {
        let frame = Arc::new(frame);
        known.insert(frame.clone());
        frame
    })
}

fn cached<K: Eq + std::hash::Hash, V: Clone>(
    cache: fn(&mut Stacks) -> &mut FxHashMap<K, V>,
    key: K,
    make: impl FnOnce() -> V,
) -> V {
    let known = cache(&mut STACKS.lock()).get(&key).cloned();
    known.unwrap_or_else(|| {
        let frames = make();
        cache(&mut STACKS.lock()).insert(key, frames.clone());
        frames
    })
}
