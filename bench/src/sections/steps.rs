//! What the guard adds to a whole step.

use std::time::Duration;

use super::{FLOOR, NO_CUPTI, NOISE};
use crate::contest::Contest;
use crate::crew::Program;
use crate::machine::{anywhere, built, empty_callback, on_gpu};
use crate::protocol::Mode::{Bare, Watched};
use crate::protocol::{Form, Job, Watcher};
use crate::series::{added, ratio};
use crate::table::Table;
use crate::table::Unit::{Nanoseconds, Ratio};

pub fn off() -> Table {
    let mut table = Table::default();
    table.note(Some(
        "There is nothing to time. This test compares the machine code with and without the attributes:\n  \
         cargo test -p gpu-guard-tests --test user_crates machine_code",
    ));
    table
}

pub fn step() -> Table {
    let mut contest = Contest::default();
    let mut enter = |program| contest.enter(program, 1, &[Bare, Watched]);
    let forms = [
        ("`Guard::step`", Form::Closure),
        ("`#[steady_state]` on a function", Form::Function),
        ("`#[steady_state]` on a loop", Form::Loop),
    ];
    let forms = forms.map(|(label, form)| (label, enter(anywhere(Job::EmptyStep(form)))));
    let counters = enter(on_gpu(Program::Own(Job::EmptyStep(Form::Counters))));
    contest.run(Duration::from_millis(1500));

    let cost = |crew| added(&contest.times(crew, Watched), &contest.times(crew, Bare));
    let mut table = Table::default();
    for (label, crew) in forms {
        table.row(label, cost(crew), Nanoseconds).at_most(100.0);
    }
    table.row(
        "counters only, which asks the driver",
        cost(counters),
        Nanoseconds,
    );
    table
}

pub fn train() -> Table {
    let mut contest = Contest::default();
    let [plain, again] =
        [(); 2].map(|()| contest.enter(anywhere(Job::Train(Watcher::Nothing)), 3, &[Bare]));
    let floor = contest.enter(empty_callback(Job::Train), 1, &[Watched]);
    let guard = contest.enter(anywhere(Job::Train(Watcher::Guard)), 3, &[Bare, Watched]);
    contest.run(Duration::from_secs(4));

    let (base, guarded) = (contest.times(plain, Bare), contest.times(guard, Watched));
    let mut table = Table::default();
    table.note(contest.description(plain));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(NOISE, ratio(&contest.times(again, Bare), &base), Ratio);
    table.row(FLOOR, ratio(&contest.times(floor, Watched), &base), Ratio);
    table
        .row("`strict`", ratio(&guarded, &base), Ratio)
        .at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        ratio(&guarded, &contest.times(guard, Bare)),
        Ratio,
    );
    table
}

pub fn candle() -> Table {
    let own = |watcher| built(on_gpu(Program::Own(Job::Candle(watcher))));
    let mut contest = Contest::default();
    let torch = contest.enter(on_gpu(Program::Torch("mlp")), 1, &[Bare, Watched]);
    let [plain, again] = [(); 2].map(|()| contest.enter(own(Watcher::Nothing), 3, &[Bare]));
    let floor = contest.enter(built(empty_callback(Job::Candle)), 3, &[Watched]);
    let guard = contest.enter(own(Watcher::Guard), 3, &[Watched]);
    let counters = contest.enter(own(Watcher::Counters), 3, &[Bare, Watched]);
    // The remainders are read ever more seldom, so the age of the run matters.
    let [young, old] = [0, 1024].map(|age| {
        let program = built(on_gpu(Program::Own(Job::CandleRules(age))));
        contest.enter(program, 3, &[Bare, Watched])
    });
    contest.run(Duration::from_secs(18));

    let base = contest.times(plain, Bare);
    let against_base = |crew, mode| ratio(&contest.times(crew, mode), &base);
    let against_itself = |crew| ratio(&contest.times(crew, Watched), &contest.times(crew, Bare));
    let mut table = Table::default();
    table.note(contest.description(torch));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(NOISE, against_base(again, Bare), Ratio);
    table.row(FLOOR, against_base(floor, Watched), Ratio);
    table
        .row(
            "`no_growth`, with a stack for every block",
            against_base(guard, Watched),
            Ratio,
        )
        .at_most(1.10);
    table
        .row(
            "  against the floor",
            ratio(
                &contest.times(guard, Watched),
                &contest.times(floor, Watched),
            ),
            Ratio,
        )
        .at_most(1.03);
    table
        .row(
            "`no_leak`, against `no_growth` in the same processes",
            against_itself(old),
            Ratio,
        )
        .at_most(1.01);
    table.row(
        "  in its first few hundred steps",
        against_itself(young),
        Ratio,
    );
    table
        .row(
            "`no_growth`, counters only",
            against_base(counters, Watched),
            Ratio,
        )
        .at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        against_itself(counters),
        Ratio,
    );
    table.row(
        "the same model in PyTorch",
        contest.times(torch, Bare),
        Nanoseconds,
    );
    table.row(
        "  with its memory history, `stacks=\"all\"`",
        against_itself(torch),
        Ratio,
    );
    table
}
