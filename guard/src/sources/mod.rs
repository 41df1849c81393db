//! What tells the guard of memory. Each source is a file or a folder that implements
//! `runtime::guard::source::MemorySource`, and is listed in `for_guard`.

#[cfg(feature = "enabled")]
pub(crate) mod allocators;
#[cfg(feature = "enabled")]
mod counters;
#[cfg(feature = "enabled")]
pub(crate) mod cupti;
#[cfg(feature = "enabled")]
pub(crate) mod heap;
#[cfg(feature = "enabled")]
pub(crate) mod hooks;
#[cfg(not(feature = "enabled"))]
mod inert;
#[cfg(feature = "enabled")]
pub(crate) mod trackers;

#[cfg(feature = "enabled")]
use crate::{config::Settings, model::Watch, runtime::guard::source::MemorySource};
#[cfg(not(feature = "enabled"))]
pub(crate) use inert::{allocators, heap, trackers};

/// The sources of a guard that starts on this thread, in the order in which reports name them.
#[cfg(feature = "enabled")]
pub(crate) fn for_guard(settings: &Settings) -> Vec<Box<dyn MemorySource>> {
    let (watch, finds_steps) = (settings.watch, settings.rules.finds_steps);
    let mut sources: Vec<Box<dyn MemorySource>> = Vec::new();
    if let Some(driver) = crate::sys::cuda::load() {
        sources.push(
            match (watch == Watch::Auto).then(|| cupti::start(driver, finds_steps)) {
                Some(Ok(calls)) => Box::new(calls),
                other => Box::new(counters::Counters::new(
                    driver,
                    other.and_then(Result::err).map(|why| why.to_string()),
                )),
            },
        );
        if watch == Watch::Adaptive {
            sources.push(Box::new(cupti::on_demand::OnDemand::new(driver)));
        }
    }
    sources.push(Box::new(allocators::Allocators));
    sources.push(Box::new(heap::HeapBlocks));
    sources.push(Box::new(heap::SmallBlocks));
    sources.push(Box::new(trackers::Trackers::new()));
    match finds_steps {
        true => sources.push(Box::<hooks::AllGauges>::default()),
        false => sources.extend(hooks::for_guard()),
    }
    sources
}
