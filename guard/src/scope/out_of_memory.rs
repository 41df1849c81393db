//! Explains the first allocation that fails in a guard's steps.
//!
//! The figures are taken in the failing call, since the error's way up the stack frees what filled
//! the device. They are put into words when the step closes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::audience::Audience;
use super::core::Core;
use super::{emit, events, journal};
use crate::driver::cuda::{self, Counter};
use crate::driver::nvml;
use crate::engine::{StackId, StepId};
use crate::report::shortage::{Held, Shortage};
use crate::report::text::Palette;
use crate::sync::{Lock, Sight};
use crate::{Layer, Memory, Place, Size, stack};

/// A guard's one failure.
#[derive(Default)]
pub(super) struct Slot {
    taken: AtomicBool,
    untold: Lock<Option<Box<Shortage>>>,
}

impl Slot {
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.taken.load(Relaxed)
    }
}

/// Called inside the driver's callback, or by an allocator.
#[cold]
pub(crate) fn failed(place: Place, size: Size) {
    if Sight::current() != Sight::Everything {
        return;
    }
    let _blind = Sight::Nothing.limit();
    let audience = Audience::of_this_thread();
    // Always the same one of nested guards, so that a failure that two sources see is told once.
    let Some((guard, step)) = audience.steps.first() else {
        return;
    };
    if !guard.out_of_memory.taken.swap(true, Relaxed) {
        let shortage = measure(*step, place, size);
        *guard.out_of_memory.untold.lock() = Some(Box::new(shortage));
    }
}

fn measure(step: StepId, place: Place, request: Size) -> Shortage {
    let mut sites = FxHashMap::<StackId, Held>::default();
    events::each_block(|block| {
        if block.place == place.at(Layer::Held) {
            let held = sites.entry(block.stack).or_default();
            held.bytes += block.size;
            held.blocks += 1;
        }
    });
    let mut shortage = Shortage::new(step, place, request, stack::capture());
    shortage.sites.extend(sites);
    match (place.memory, place.device, cuda::driver()) {
        (Memory::Device, Some(device), Some(driver)) => {
            let uuid = driver.uuid(device);
            let card = nvml::cards()
                .ok()
                .into_iter()
                .flatten()
                .find(|card| Some(&card.uuid) == uuid.as_ref());
            let memory = (driver.current_device() == Some(device))
                .then(|| driver.memory())
                .flatten();
            shortage.free_of_total =
                memory.or_else(|| card.as_ref().and_then(|card| card.free.zip(card.total)));
            shortage.pool_idle = driver
                .read(device, [Counter::Reserved, Counter::Used])
                .map(|[all, used]| all - used);
            if let Some((card, tenants)) = card
                .as_ref()
                .and_then(|card| Some((card, card.tenants.as_ref()?)))
            {
                shortage.own = tenants.get(&std::process::id()).copied().flatten();
                shortage.others = Some(card.others());
                let others = tenants
                    .iter()
                    .filter(|&(&pid, _)| pid != std::process::id());
                shortage.others_hold = others.filter_map(|(_, &bytes)| bytes).sum();
            }
        }
        (Memory::Heap | Memory::Pinned, ..) => {
            shortage.free_of_total = kibibytes("/proc/meminfo", "MemAvailable:")
                .zip(kibibytes("/proc/meminfo", "MemTotal:"));
        }
        _ => {}
    }
    shortage
}

fn kibibytes(file: &str, key: &str) -> Option<Size> {
    let text = std::fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split_whitespace().next()?.parse().ok().map(Size::kib)
}

/// Called when a step closes, with no lock held.
#[inline]
pub(super) fn explain(guard: &Core) {
    if guard.out_of_memory.taken.load(Relaxed) {
        tell(guard);
    }
}

#[cold]
fn tell(guard: &Core) {
    let _quiet = Sight::FreesOnly.limit();
    let Some(shortage) = guard.out_of_memory.untold.lock().take() else {
        return;
    };
    let text = |palette| shortage.explain(&guard.settings.name, &stack::frames, palette);
    journal::out_of_memory(guard, shortage.step, &text(Palette::Plain));
    emit::write(format_args!("{}\n", text(emit::palette())));
}
