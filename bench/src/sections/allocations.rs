//! What the guard spends on each allocation, in time and in memory.

use std::time::Duration;

use super::{FLOOR, NO_CUPTI, NOISE};
use crate::contest::Contest;
use crate::crew::{Program, Worker};
use crate::machine::{anywhere, empty_callback, on_gpu, with_cores};
use crate::protocol::Mode::{Bare, Watched};
use crate::protocol::{HostAllocator, Job, Policy, Request, Watcher};
use crate::series::{Series, added, ratio};
use crate::table::Table;
use crate::table::Unit::{Bytes, Nanoseconds, Ratio};

pub fn allocation() -> Table {
    let own = |watcher| on_gpu(Program::Own(Job::Allocation(watcher)));
    let mut contest = Contest::default();
    let torch = contest.enter(on_gpu(Program::Torch("allocation")), 1, &[Bare, Watched]);
    let sanitized = Program::Sanitized(Program::Own(Job::Allocation(Watcher::Nothing)).into());
    let sanitizer = contest.enter(on_gpu(sanitized), 1, &[Bare]);
    let [plain, again] = [(); 2].map(|()| contest.enter(own(Watcher::Nothing), 2, &[Bare]));
    let floor = contest.enter(empty_callback(Job::Allocation), 2, &[Watched]);
    let guard = contest.enter(own(Watcher::Guard), 2, &[Watched]);
    contest.run(Duration::from_secs(3));

    let base = contest.times(plain, Bare);
    let cost = |crew, mode| added(&contest.times(crew, mode), &base);
    let history = added(&contest.times(torch, Watched), &contest.times(torch, Bare));
    let mut table = Table::default();
    table.note(contest.description(torch));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(&format!("added by {NOISE}"), cost(again, Bare), Nanoseconds);
    table.row(
        &format!("added by {FLOOR}"),
        cost(floor, Watched),
        Nanoseconds,
    );
    table.row("added by the guard", cost(guard, Watched), Nanoseconds);
    table.row(
        "added by `compute-sanitizer --leak-check full`",
        cost(sanitizer, Bare),
        Nanoseconds,
    );
    table.row(
        "added by PyTorch's `stacks=\"all\"`, with no nesting",
        history.clone(),
        Nanoseconds,
    );
    table
        .row(
            "the guard's share of that",
            ratio(&cost(guard, Watched), &history),
            Ratio,
        )
        .at_most(1.0 / 3.0);
    table
}

pub fn heap() -> Table {
    use HostAllocator::{Dhat, Heap, System};
    let mut contest = Contest::default();
    let crews = [(System, 3), (System, 3), (Heap, 3), (Dhat, 1)].map(|(allocator, size)| {
        contest.enter(anywhere(Job::SmallBlocks(allocator)), size, &[Watched])
    });
    contest.run(Duration::from_millis(2500));

    let [system, again, heap, dhat] = crews.map(|crew| contest.times(crew, Watched));
    let mut table = Table::default();
    table.row("`System`", system.clone(), Nanoseconds);
    table.row(NOISE, ratio(&again, &system), Ratio);
    table
        .row("`Heap`, in a step", ratio(&heap, &system), Ratio)
        .at_most(1.10);
    table.row("dhat, while it profiles", ratio(&dhat, &system), Ratio);
    table
}

pub fn threads() -> Table {
    const MANY: usize = 8;
    let many = with_cores(MANY, anywhere(Job::Threads(MANY)));
    let mut contest = Contest::default();
    let [one, many] = [anywhere(Job::Threads(1)), many]
        .map(|program| contest.enter(program, 1, &[Bare, Watched]));
    contest.run(Duration::from_millis(1500));

    let scaling = |mode| ratio(&contest.times(many, mode), &contest.times(one, mode));
    let mut table = Table::default();
    table.row(
        "one thread, `System`",
        contest.times(one, Bare),
        Nanoseconds,
    );
    table.row(
        "one thread, `Heap` under `no_growth`",
        contest.times(one, Watched),
        Nanoseconds,
    );
    table.row(
        "each of 8 threads against one, `System`",
        scaling(Bare),
        Ratio,
    );
    table
        .row(
            "each of 8 threads against one, `Heap`",
            scaling(Watched),
            Ratio,
        )
        .at_most(1.5);
    table
}

pub fn memory() -> Table {
    /// Flat, but for a few pages: a byte kept for each event would be over a hundred times this.
    const FLAT: f64 = 64.0 * 1024.0;
    let growth = |policy| {
        let mut worker = Worker::start(&Program::Own(Job::OwnMemory(policy)))?;
        worker.ready()?;
        let early = worker.figure(Request::ResidentAfter(1_000_000))?;
        let late = worker.figure(Request::ResidentAfter(10_000_000))?;
        worker.finish()?;
        Ok(Series(vec![late - early]))
    };
    let policies = [
        ("`panic`, with healthy steps", Policy::Panic),
        ("`no_leak`, from 1 to 10 million steps", Policy::NoLeak),
        ("`warn`, with a violation in every step", Policy::Warn),
        ("`collect`, with a violation in every step", Policy::Collect),
    ];
    let mut table = Table::default();
    std::thread::scope(|scope| {
        for (label, run) in
            policies.map(|(label, policy)| (label, scope.spawn(move || growth(policy))))
        {
            table
                .row(
                    label,
                    run.join().expect("it only waits for a worker"),
                    Bytes,
                )
                .at_most(FLAT);
        }
    });
    table
}
