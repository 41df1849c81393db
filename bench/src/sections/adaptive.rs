//! What `watch = "adaptive"` adds to a candle step, while all is well and after a leak.
//!
//! Each case has a contest of its own, so that the turns that are compared lie close together.

use std::time::Duration;

use crate::contest::{Contest, CrewId};
use crate::crew::Program;
use crate::machine::{built, on_gpu};
use crate::protocol::Mode::{Bare, Watched};
use crate::protocol::{Job, Watcher};
use crate::series::calm_ratio;
use crate::table::Table;
use crate::table::Unit::Ratio;

/// Identical processes differ by about 1%, which is as much as the target. With this many on each
/// side, that moves a ratio by about 0.4%.
const PROCESSES: usize = 12;

const TIME_FOR_A_CASE: Duration = Duration::from_secs(60);

pub fn fixed() -> Table {
    beside_torch("fixed shapes", Job::Candle, "mlp")
}

pub fn varying() -> Table {
    beside_torch("varying shapes", Job::VaryingCandle, "varying")
}

fn beside_torch(label: &str, job: fn(Watcher) -> Job, in_torch: &'static str) -> Table {
    let (mut table, mut contest) = (Table::default(), Contest::default());
    let torch = contest.enter(on_gpu(Program::Torch(in_torch)), 1, &[Bare, Watched]);
    let jobs = [job(Watcher::Nothing), job(Watcher::Adaptive)];
    run_case(&mut contest, jobs, label, &mut table);
    table.row(
        "  PyTorch's memory history, `stacks=\"all\"`",
        calm_ratio(&contest.times(torch, Watched), &contest.times(torch, Bare)),
        Ratio,
    );
    table
}

pub fn after_leak() -> Table {
    let (mut table, mut contest) = (Table::default(), Contest::default());
    let jobs = [Bare, Watched].map(Job::CandleAfterLeak);
    let guard = run_case(&mut contest, jobs, "after a leak", &mut table);
    table.note(contest.description(guard));
    table
}

/// Times a job with no guard against the same job with one, adds their rows, and returns the guarded crew.
fn run_case(
    contest: &mut Contest,
    [plain, guarded]: [Job; 2],
    label: &str,
    table: &mut Table,
) -> CrewId {
    let own = |job| built(on_gpu(Program::Own(job)));
    let plain = contest.enter(own(plain), PROCESSES, &[Bare]);
    let guard = contest.enter(own(guarded), PROCESSES, &[Bare, Watched]);
    contest.run(TIME_FOR_A_CASE);

    let against = |crew| calm_ratio(&contest.times(guard, Watched), &contest.times(crew, Bare));
    let label = format!("{label}, against processes with no guard");
    table.row(&label, against(plain), Ratio).at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        against(guard),
        Ratio,
    );
    guard
}
