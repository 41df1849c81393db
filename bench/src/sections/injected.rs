//! What `gpu-guard run` adds to a step of a program that was not built with the guard.

use std::time::Duration;

use crate::contest::Contest;
use crate::crew::Program;
use crate::machine::{built, injected, on_gpu};
use crate::protocol::Mode::Bare;
use crate::protocol::{Job, Watcher};
use crate::series::ratio;
use crate::table::Table;
use crate::table::Unit::{Nanoseconds, Ratio};

pub fn run() -> Table {
    let candle = |watcher| built(on_gpu(Program::Own(Job::Candle(watcher))));
    let torch = |_| on_gpu(Program::Torch("mlp"));
    let frameworks: [(_, _, &dyn Fn(Watcher) -> _); 2] =
        [("candle", 1.12, &candle), ("PyTorch", 1.03, &torch)];

    // The sanitizer's threads never rest, so it has a contest of its own.
    let (mut contest, mut slow) = (Contest::default(), Contest::default());
    let crews = frameworks.map(|(.., program)| {
        let programs = [
            program(Watcher::Nothing),
            program(Watcher::Injected).and_then(injected),
        ];
        programs.map(|it| contest.enter(it, 5, &[Bare]))
    });
    contest.run(Duration::from_secs(22));
    let sanitized = frameworks.map(|(.., program)| {
        let sanitized = program(Watcher::Nothing).map(|it| Program::Sanitized(it.into()));
        [program(Watcher::Nothing), sanitized].map(|it| slow.enter(it, 1, &[Bare]))
    });
    slow.run(Duration::from_secs(1));

    let compare = |contest: &Contest, [plain, other]: [_; 2]| {
        ratio(&contest.times(other, Bare), &contest.times(plain, Bare))
    };
    let mut table = Table::default();
    for (((name, target, _), crews), sanitized) in frameworks.into_iter().zip(crews).zip(sanitized)
    {
        table.row(name, contest.times(crews[0], Bare), Nanoseconds);
        table
            .row("  under `gpu-guard run`", compare(&contest, crews), Ratio)
            .at_most(target);
        let label = "  under `compute-sanitizer --leak-check full`";
        table.row(label, compare(&slow, sanitized), Ratio);
    }
    table
}
