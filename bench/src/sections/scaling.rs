//! Whether the guard's cost stays the same as more goes on at once.

use std::time::Duration;

use super::{FLOOR, NO_CUPTI};
use crate::contest::Contest;
use crate::crew::Program;
use crate::machine::{anywhere, empty_callback, on_gpu, with_cores};
use crate::protocol::Mode::Watched;
use crate::protocol::{Handler, Job, Load, Watcher};
use crate::series::ratio;
use crate::table::Unit::{Nanoseconds, Ratio};
use crate::table::{Row, Table};

/// How many times as much an operation may cost among many as among few.
const FLAT: f64 = 1.5;

pub fn requests() -> Table {
    let mut table = Table::default();
    let mut compare = |label: &str, job: fn(Load) -> Job, handler| {
        let [few, many] = [1000, 10_000].map(|in_flight| job(Load { handler, in_flight }));
        let few = (&*format!("{label}, 1,000 in flight"), few);
        let row = few_and_many(&mut table, few, ("  10,000 in flight", many));
        if !matches!(handler, Handler::Unguarded) {
            row.at_most(FLAT);
        }
    };
    compare("no guard", Job::Requests, Handler::Unguarded);
    for (rule, handler) in [
        ("adaptive `no_leak`", Handler::Production),
        ("`no_growth`", Handler::NoGrowth),
    ] {
        compare(&format!("{rule}, live"), Job::Requests, handler);
        compare(&format!("{rule}, replayed"), Job::ReplayRequests, handler);
    }
    table
}

pub fn guards() -> Table {
    let mut table = Table::default();
    let few = ("600 guards alive", Job::LiveGuards(600));
    few_and_many(&mut table, few, ("  6,000", Job::LiveGuards(6000))).at_most(FLAT);
    table
}

pub fn tracker() -> Table {
    let mut table = Table::default();
    let few = ("beside 1,000 live blocks", Job::DroppedTracker(1000));
    let many = ("  beside 100,000", Job::DroppedTracker(100_000));
    few_and_many(&mut table, few, many).at_most(FLAT);
    table
}

/// Adds a row for the time of the first job, and returns another for the second against it.
fn few_and_many<'a>(
    table: &'a mut Table,
    (few_label, few): (&str, Job),
    (many_label, many): (&str, Job),
) -> &'a mut Row {
    let mut contest = Contest::default();
    let crews = [few, many].map(|job| contest.enter(anywhere(job), 2, &[Watched]));
    contest.run(Duration::from_secs(2));

    let [few, many] = crews.map(|crew| contest.times(crew, Watched));
    table.row(few_label, few.clone(), Nanoseconds);
    table.row(many_label, ratio(&many, &few), Ratio)
}

pub fn streams() -> Table {
    let mut table = Table::default();
    for (label, threads) in [("one thread", 1), ("2 threads", 2), ("8 threads", 8)] {
        let job = |watcher| Job::Streams(threads, watcher);
        let own = |watcher| on_gpu(Program::Own(job(watcher)));
        let programs = [
            own(Watcher::Nothing),
            empty_callback(job),
            own(Watcher::Guard),
        ];
        let mut contest = Contest::default();
        let crews = programs.map(|it| contest.enter(with_cores(threads, it), 3, &[Watched]));
        contest.run(Duration::from_secs(5));

        let [plain, floor, guard] = crews.map(|crew| contest.times(crew, Watched));
        table.row(&format!("{label}, {NO_CUPTI}"), plain, Nanoseconds);
        table.row(&format!("  {FLOOR}"), floor.clone(), Nanoseconds);
        let row = table.row(
            "  a guard for each thread, against the floor",
            ratio(&guard, &floor),
            Ratio,
        );
        if threads > 1 {
            row.at_most(1.25);
        }
    }
    table
}
