//! What it costs to name the keeper of a leak.

use std::time::Duration;

use crate::contest::Contest;
use crate::crew::{Program, Worker};
use crate::machine::{built, on_gpu};
use crate::protocol::Mode::Watched;
use crate::protocol::{HostAllocator, Job, Outcome, Request, Watcher};
use crate::series::{Series, median, ratio};
use crate::table::Table;
use crate::table::Unit::{Bytes, Nanoseconds, Ratio};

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
    many_guards(&mut table);
    reserve(&mut table);
    table
}

/// The answer to each request, from each of three workers.
fn ask<const N: usize>(job: &Job, requests: [Request; N]) -> [Outcome<Series>; N] {
    let round = || {
        let mut worker = Worker::start(&Program::WithKeepers(job.clone()))?;
        worker.ready()?;
        requests.iter().map(|&it| worker.figure(it)).collect()
    };
    let rounds: Outcome<Vec<Vec<f64>>> = (0..3).map(|_| round()).collect();
    std::array::from_fn(|at| Ok(Series(rounds.clone()?.iter().map(|it| it[at]).collect())))
}

fn many_guards(table: &mut Table) {
    let requests = [Request::PeakResident, Request::Turn(Watched)];
    let [one, many] = [1, 16].map(|count| ask(&Job::ScanningGuards(count), requests));
    let measures = [
        ("peak memory, one guard beside 500,000 blocks", Bytes, 1.5),
        ("another thread's longest wait", Nanoseconds, 2.0),
    ];
    for (at, (label, unit, target)) in measures.into_iter().enumerate() {
        table.row(label, one[at].clone(), unit);
        let many = ratio(&many[at], &one[at]);
        table
            .row("  with a guard on each of 16 threads", many, Ratio)
            .at_most(target);
    }
}

fn reserve(table: &mut Table) {
    let [[none], [gib]] = [0, 1024].map(|mib| ask(&Job::Reserve(mib), [Request::PeakResident]));
    table.row("peak memory with a small `Vec`", none.clone(), Bytes);
    table
        .row("  that reserves 1 GiB", ratio(&gib, &none), Ratio)
        .at_most(1.5);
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
