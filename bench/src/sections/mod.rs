//! What is compared with what, and the targets.

mod adaptive;
mod allocations;
mod injected;
mod keepers;
mod scaling;
mod steps;

use crate::table::Table;

pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn() -> Table,
}

const fn section(name: &'static str, title: &'static str, run: fn() -> Table) -> Section {
    Section { name, title, run }
}

pub const SECTIONS: [Section; 18] = [
    section("off", "the guard off", steps::off),
    section(
        "step",
        "the time added to a step that allocates nothing",
        steps::step,
    ),
    section("train", "a step of the `train` example", steps::train),
    section(
        "candle",
        "a step of a 784-1024-1024-1024-10 MLP in candle",
        steps::candle,
    ),
    section(
        "run",
        "the same in candle and in PyTorch, with no guard of their own",
        injected::run,
    ),
    section(
        "adaptive",
        "the candle step under `no_leak` and `watch = \"adaptive\"`",
        adaptive::fixed,
    ),
    section(
        "varying",
        "the same with batches of varying size",
        adaptive::varying,
    ),
    section(
        "after-leak",
        "the same once a window has named a leak",
        adaptive::after_leak,
    ),
    section(
        "allocation",
        "a 4 MiB device allocation and its free, under 40 nested calls",
        allocations::allocation,
    ),
    section(
        "heap",
        "a host allocation under 4 KiB and its free",
        allocations::heap,
    ),
    section(
        "threads",
        "a 1 MiB host allocation and its free, under 40 nested calls, with a guard for each thread",
        allocations::threads,
    ),
    section(
        "streams",
        "a 4 MiB device allocation and its free, under 40 nested calls, with a stream for each thread",
        scaling::streams,
    ),
    section(
        "requests",
        "an async request that allocates on the heap before and after an `await`",
        scaling::requests,
    ),
    section(
        "guards",
        "the life of a `no_leak` guard of 20 steps that allocate, among others on its thread",
        scaling::guards,
    ),
    section(
        "tracker",
        "a step that makes a `Tracker`, reports 8 blocks and drops it",
        scaling::tracker,
    ),
    section(
        "memory",
        "the growth of resident memory from 1 to 10 million events",
        allocations::memory,
    ),
    section(
        "keepers",
        "what `GPU_GUARD_KEEPERS=1` adds between verdicts",
        keepers::keepers,
    ),
    section(
        "scan",
        "a verdict that scans the heap and names the keeper",
        keepers::scan,
    ),
];

const NO_CUPTI: &str = "a process that never loaded CUPTI";
const NOISE: &str = "the same again, to show the noise";
const FLOOR: &str = "an empty CUPTI callback, the floor";
