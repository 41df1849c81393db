//! Explains the first allocation that fails in a guard's steps.
//!
//! The figures are taken in the failing call, since the error's way up the stack frees what filled
//! the device. They are put into words when the step closes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::core::Core;
use super::{audience, backlog, books, emit, journal};
use crate::alloc::{DeviceMemory, Error};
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

/// Called inside the driver's callback, or by an allocator with its `error`. `memory` gives the
/// figures that the caller knows.
#[cold]
pub(crate) fn failed(
    place: Place,
    size: Size,
    error: Option<&Error>,
    memory: &dyn Fn() -> Option<DeviceMemory>,
) {
    if Sight::current() != Sight::Everything {
        return;
    }
    let _blind = Sight::Nothing.limit();

    // Always the same one of nested guards, so that a failure that two sources see is told once.
    let outermost = audience::with(|audience| {
        audience
            .steps()
            .last()
            .map(|(guard, step)| (guard.clone(), step))
    });
    let Some((guard, step)) = outermost else {
        return;
    };
    if !guard.out_of_memory.taken.swap(true, Relaxed) {
        let mut shortage = measure(step, place, size);
        shortage.error = error.cloned();
        if let Some(DeviceMemory { free, total }) = memory() {
            shortage.free_of_total = Some((free, total));
        }
        *guard.out_of_memory.untold.lock() = Some(Box::new(shortage));
    }
}

/// Counts the live blocks at `place` by stack. A pool's region counts as the buffers lent from it.
fn count_sites(shortage: &mut Shortage, place: Place) {
    let (mut held, mut lent) = (Vec::new(), Vec::new());
    backlog::settle();
    books::each_block(|address, block| {
        if block.place == place.at(Layer::Held) {
            held.push((address.value, block.size, block.stack));
        } else if block.place == place.at(Layer::Lent) {
            lent.push((address.value, block.size, block.stack));
        }
    });
    lent.sort_unstable_by_key(|&(address, ..)| address);
    let below = |limit: u64| lent.partition_point(|&(address, ..)| address < limit);
    held.retain(|&(start, size, _)| {
        let inside = &lent[below(start)..below(start.saturating_add(size.get()))];
        if !inside.is_empty() {
            shortage.unlent += size - inside.iter().map(|&(_, size, _)| size).sum::<Size>();
        }
        inside.is_empty()
    });
    let mut sites = FxHashMap::<StackId, Held>::default();
    for (_, size, stack) in held.into_iter().chain(lent) {
        let site = sites.entry(stack).or_default();
        site.bytes += size;
        site.blocks += 1;
    }
    shortage.sites.extend(sites);
}

fn measure(step: StepId, place: Place, request: Size) -> Shortage {
    let mut shortage = Shortage::new(step, place, request, stack::capture());
    count_sites(&mut shortage, place);
    if let (Memory::Device, Some(device), Some(driver)) =
        (place.memory, place.device, cuda::driver())
    {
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
    shortage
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
