//! What it costs to name the keeper of a leak.

use std::time::Duration;

use crate::contest::Contest;
use crate::crew::{Program, Worker};
use crate::machine::{built, on_gpu};
use crate::protocol::Mode::Watched;
use crate::protocol::{HostAllocator, Job, Outcome, Request, Watcher};
use crate::series::{Series, median, ratio};
use crate::table::Table;
use crate::table::Unit::{Nanoseconds, Ratio};

pub fn keepers() -> Table {
    let mut contest = Contest::default();
    let plain = built(on_gpu(Program::Own(Job::Candle(Watcher::Nothing))));
    let guarded = built(on_gpu(Program::WithKeepers(Job::Candle(Watcher::Guard))));
    let [plain, guarded] = [plain, guarded].map(|program| contest.enter(program, 2, &[Watched]));
    let [heap, dhat] = [
        Program::WithKeepers(Job::SmallBlocks(HostAllocator::Heap)),
        Program::Own(Job::SmallBlocks(HostAllocator::Dhat)),
    ]
    .map(|program| contest.enter(Ok(program), 1, &[Watched]));
    contest.run(Duration::from_secs(5));

    let [plain, guarded, heap, dhat] =
        [plain, guarded, heap, dhat].map(|crew| contest.times(crew, Watched));
    let mut table = Table::default();
    table.row("a candle step with no guard", plain.clone(), Nanoseconds);
    table
        .row(
            "  under `no_growth`, with keepers",
            ratio(&guarded, &plain),
            Ratio,
        )
        .at_most(2.0);
    table.row(
        "a host allocation under 4 KiB and its free",
        heap.clone(),
        Nanoseconds,
    );
    table
        .row("  against dhat", ratio(&heap, &dhat), Ratio)
        .at_most(1.0);
    table
}

pub fn scan() -> Table {
    const MILLION: usize = 1_000_000;
    let time = |blocks, mib, rounds| {
        let mut worker = Worker::start(&Program::WithKeepers(Job::Scan(blocks, mib)))?;
        worker.ready()?;
        let times = (0..rounds).map(|_| worker.figure(Request::Turn(Watched)));
        times
            .collect::<Outcome<_>>()
            .map(|times| Series(vec![median(times)]))
    };
    let million = time(MILLION, 0, 3);
    let mut table = Table::default();
    table
        .row("a million blocks", million.clone(), Nanoseconds)
        .at_most(2e9);
    let beside = ratio(&time(MILLION, 2048, 3), &million);
    table
        .row("  beside 2 GiB of `f64` in blocks of 4 MiB", beside, Ratio)
        .at_most(1.5);
    let more = ratio(&time(10 * MILLION, 0, 1), &million);
    table.row("  ten million", more, Ratio).at_most(12.0);
    table
}
