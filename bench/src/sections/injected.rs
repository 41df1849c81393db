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
    let candle = |watcher| Program::Own(Job::Candle(watcher));
    let torch = || Program::Torch("mlp");
    let sanitized = |program: Program| on_gpu(Program::Sanitized(program.into()));
    let in_candle = [
        on_gpu(candle(Watcher::Nothing)),
        injected(candle(Watcher::Injected)),
        sanitized(candle(Watcher::Nothing)),
    ];
    let in_torch = [on_gpu(torch()), injected(torch()), sanitized(torch())];

    let mut contest = Contest::default();
    let crews = [in_candle.map(built), in_torch].map(|[plain, injected, sanitized]| {
        [(plain, 5), (injected, 5), (sanitized, 1)]
            .map(|(program, size)| contest.enter(program, size, &[Bare]))
    });
    contest.run(Duration::from_secs(25));

    let mut table = Table::default();
    let targets = [("candle", 1.12), ("PyTorch", 1.03)];
    for ((name, target), [plain, injected, sanitized]) in targets.into_iter().zip(crews) {
        let base = contest.times(plain, Bare);
        let against_base = |crew| ratio(&contest.times(crew, Bare), &base);
        table.row(name, base.clone(), Nanoseconds);
        table
            .row("  under `gpu-guard run`", against_base(injected), Ratio)
            .at_most(target);
        let label = "  under `compute-sanitizer --leak-check full`";
        table.row(label, against_base(sanitized), Ratio);
    }
    table
}
