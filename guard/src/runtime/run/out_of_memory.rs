//! Explains the first allocation that fails in a guard's steps.
//!
//! The statistics are taken in the failing call, since the error's way up the stack frees what filled
//! the device. They are put into words when the step closes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::verdict;
use crate::engine::Footprint;
use crate::model::{DeviceMemory, Layer, Memory, Place, Refusal, Size, StackId, StepId};
use crate::report::out_of_memory::OutOfMemory;
use crate::report::text::Palette;
use crate::runtime::guard::LiveGuard;
use crate::runtime::ledger::{backlog, blocks};
use crate::runtime::process::{output, recording};
use crate::runtime::thread::attribution;
use crate::session::Moment;
use crate::stack::{self, ProgramSymbols};
use crate::sys::cuda::{self, Counter};
use crate::sys::lock::Tracking;
use crate::sys::nvml;
use crate::trace::format::{Record, clip};

/// Called when a step closes or the guard ends, with no lock held.
pub(super) fn explain(guard: &Arc<LiveGuard>) {
    let Some(failure) = guard.out_of_memory.lock().take() else {
        return;
    };
    let mut leaks = verdict::leaks_so_far(guard, Moment::Running);
    leaks.retain(|leak| leak.place.memory == failure.place.memory);
    let text = |palette| failure.explain(&guard.settings.name, &leaks, &ProgramSymbols, palette);
    let (guard, step) = (guard.id, failure.step);
    let record = Record::OutOfMemory {
        guard,
        step,
        text: clip(&text(Palette::Plain)),
    };
    recording::write_out(|trace| trace.write_verdict(&record));
    output::write(format_args!("{}\n", text(output::palette())));
}

/// Called inside the driver's callback, or by an allocator that may have its own `refusal`. `memory` gives the
/// statistics that the caller knows.
#[cold]
pub(crate) fn failed(
    place: Place,
    size: Size,
    refusal: Option<Refusal>,
    memory: &dyn Fn() -> Option<DeviceMemory>,
) {
    if Tracking::current() != Tracking::All {
        return;
    }
    backlog::close();
    let _untracked = Tracking::Off.limit();

    // Always the same one of nested guards, so that a failure that two sources see is told once.
    let outermost = attribution::with(|judging| {
        let outermost = judging.iter().max_by_key(|it| it.step != StepId::BETWEEN);
        outermost.map(|it| (it.guard.clone(), it.step))
    });
    let Some((guard, step)) = outermost else {
        return;
    };
    if !guard.has_run_out.swap(true, Relaxed) {
        let mut failure = measure(step, place, size);
        failure.has_marked_steps = !guard.settings.rules.finds_steps;
        (failure.refusal, failure.memory) = (refusal, memory().or(failure.memory));
        *guard.out_of_memory.lock() = Some(Box::new(failure));
    }
}

/// Counts the live blocks at `place` by stack. A pool's region counts as the buffers lent from it.
fn count_sites(failure: &mut OutOfMemory, place: Place) {
    let (mut held, mut lent) = (Vec::new(), Vec::new());
    blocks::for_each(|address, entry| {
        let block = &entry.block;
        if block.place == place.at(Layer::Held) {
            held.push((address, *block));
        } else if block.place == place.at(Layer::Lent) {
            lent.push((address, *block));
        }
    });
    lent.sort_unstable_by_key(|&(address, ..)| address);
    let below = |limit: u64| lent.partition_point(|&(address, ..)| address < limit);
    held.retain(|(start, region)| {
        let inside = &lent[below(*start)..below(start.saturating_add(region.size.get()))];
        if !inside.is_empty() {
            failure.unlent += region.size - inside.iter().map(|it| it.1.size).sum::<Size>();
        }
        inside.is_empty()
    });
    let mut sites = FxHashMap::<StackId, Footprint>::default();
    for (_, block) in held.iter().chain(&lent) {
        *sites.entry(block.stack).or_default() += Footprint::of(block);
    }
    failure.sites.extend(sites);
}

fn measure(step: StepId, place: Place, request: Size) -> OutOfMemory {
    let mut failure = OutOfMemory::new(step, place, request, stack::capture());
    count_sites(&mut failure, place);
    if let (Memory::Device, Some(device), Some(driver)) =
        (place.memory, place.device, cuda::loaded())
    {
        let statistics = driver.ask(move |driver| {
            let is_current = driver.current_device() == Some(device);
            let memory = is_current.then(|| driver.memory()).flatten();
            let pool = driver.read(device, [Counter::Reserved, Counter::Used]);
            Some((driver.uuid(device), memory, pool))
        });
        let (uuid, memory, pool) = statistics.unwrap_or_default();
        let card = nvml::cards()
            .ok()
            .into_iter()
            .flatten()
            .find(|card| Some(&card.uuid) == uuid.as_ref());
        let of_card = card.as_ref().and_then(|card| card.free.zip(card.total));
        failure.memory = memory.or(of_card.map(|(free, total)| DeviceMemory { free, total }));
        failure.pool_idle = pool.map(|[all, used]| all - used);
        if let Some((card, processes)) = card
            .as_ref()
            .and_then(|card| Some((card, card.processes.as_ref()?)))
        {
            failure.own = processes.get(&std::process::id()).copied().flatten();
            failure.others = Some(card.others());
            let others = processes
                .iter()
                .filter(|&(&pid, _)| pid != std::process::id());
            failure.others_hold = others.filter_map(|(_, &bytes)| bytes).sum();
        }
    }
    failure
}
