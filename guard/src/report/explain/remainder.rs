//! When a remainder's growth counts, and its wording. It has no line, so the help says how to get one.

use super::evidence::GuardInfo;
use crate::config::Rules;
use crate::model::frameworks::{self, Fact};
use crate::model::{Layer, Place, Size, Source};
use crate::report::Violation;

fn built_in(watched: &[Source]) -> impl Iterator<Item = &str> {
    let lists = watched.iter().filter_map(|source| match source {
        Source::Remainders { frameworks, .. } => Some(frameworks),
        _ => None,
    });
    lists.flatten().map(String::as_str)
}

/// The least gain that counts. A framework's caches of kernels and of plans lie in the remainders too.
pub(super) fn least_gain(place: Place, rules: &Rules, watched: &[Source]) -> Size {
    let facts = built_in(watched).flat_map(frameworks::facts_of);
    let caches = facts.filter_map(|fact| match fact {
        Fact::KernelCache { most, .. } => Some(most),
        Fact::PlanCache(most) if place.layer == Layer::Malloc && rules.threshold.is_none() => {
            Some(most)
        }
        _ => None,
    });
    caches.fold(rules.large(place), Size::max)
}

impl Violation {
    /// Explains a leak in a remainder, given its rate.
    pub(super) fn explain_remainder(&mut self, rate: &str) {
        let (what, how_to_find) = match self.place.layer {
            Layer::PoolReserve => {
                self.message = format!("{rate} is lost to fragmentation {}", self.at());
                let help = "blocks that live long keep the pool's pages from serving larger ones. Round \
                    sizes up to a few classes, allocate what lives long first or from a pool of its own, \
                    or preallocate with `gpu_guard::alloc::Pool`";
                return self.help.push(help.to_owned());
            }
            Layer::SmallBlocks => (
                "`Heap` only sums such blocks, so this has no backtrace",
                "run again with `GPU_GUARD_KEEPERS=1`, which follows each small block and names its line",
            ),
            Layer::Malloc => (
                "this memory does not pass through Rust's allocator, so it has no backtrace",
                "look for a C object that a binding makes and never frees. If a Rust value is kept for \
                 each, `GPU_GUARD_KEEPERS=1` names its line; otherwise heaptrack gives the stack",
            ),
            _ if self.place.device.is_some()
                && !self
                    .watched
                    .iter()
                    .any(|it| matches!(it, Source::Driver { .. })) =>
            {
                (
                    "NVML shows it, and it lies outside the driver's pool, as `cuMemAlloc` memory and streams do",
                    "run again with CUPTI and `GPU_GUARD_WATCH=auto`, which takes a stack for each such call",
                )
            }
            _ => (
                "NVML shows it, and no call of the CUDA driver accounts for it",
                "look for another API that takes device memory, such as Vulkan or a video codec. If a \
                 Rust value is kept for each piece, `Heap` and `GPU_GUARD_KEEPERS=1` name its line",
            ),
        };
        self.notes.push(what.to_owned());
        self.help.extend(self.missing_adapters());
        self.help.push(how_to_find.to_owned());
    }

    fn missing_adapters(&self) -> Vec<String> {
        let is_watched = |family: &str| {
            self.watched.iter().any(|source| match source {
                Source::Trackers { names } => names.iter().any(|it| it == family),
                Source::Gauge { name } => name.starts_with(family),
                _ => false,
            })
        };
        let has_adapter =
            |family: &&str| frameworks::with(Fact::HasAdapter).any(|it| it == *family);
        let missing = built_in(&self.watched)
            .filter(has_adapter)
            .filter(|it| !is_watched(it));
        let help = |it| {
            format!(
                "the program uses {it}, whose blocks are not watched: add the adapter `gpu-guard-{it}`"
            )
        };
        missing.map(help).collect()
    }

    /// Says how the device's memory divides, for a leak that its sites alone do not show.
    pub(super) fn divide_device(&mut self, guard: &GuardInfo) {
        let mut devices = guard.devices.iter();
        let Some(usage) = devices.find(|it| self.place.device == Some(it.device)) else {
            return;
        };
        if self.place.layer == Layer::PoolReserve {
            let (reserved, used) = (
                usage.pool_reserved,
                usage.pool_reserved - usage.spare_reserve,
            );
            (self.notes).push(format!(
                "the pool has reserved {reserved}, and {used} of that is in use"
            ));
        }
        if usage.total.is_some() && !matches!(self.place.layer, Layer::Tracker(_)) {
            let when = match guard.clock {
                Some(_) => "at the last reading".to_owned(),
                None => format!("in step {}", usage.step),
            };
            self.notes
                .push(format!("{when}, this process held {usage}"));
        }
    }
}
