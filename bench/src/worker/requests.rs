//! The jobs that serve many async requests at once, and that judge a trace of them again.

use std::hint::black_box;
use std::path::Path;
use std::pin::Pin;
use std::process::{Command, Output};
use std::task::{Context, Poll, Waker};
use std::{env, future};

use gpu_guard::{Report, Source, steady_state};

use super::heap::{Block, HEAP, keep_freed_memory};
use super::{SETTLING_STEPS, ensure_clean, serve_turns, time};
use crate::protocol::{Handler, Job, Load, Outcome, REPORT_COMMAND, WORKER_FLAG, failed, json};

/// Every load serves this many in a sample, so that loads differ only in how the requests overlap.
const REQUESTS: usize = 20_000;

/// The smallest block that `Heap` follows.
const BLOCK: usize = 4096;

async fn answer() {
    let request = black_box(Block::new(&HEAP, BLOCK));
    wait_once().await;
    let response = black_box(Block::new(&HEAP, BLOCK));
    drop((request, response));
}

async fn wait_once() {
    let mut has_waited = false;
    future::poll_fn(|_| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

#[steady_state(rule = "no_leak", watch = "adaptive", on_violation = "warn")]
async fn as_in_production() {
    answer().await;
}

#[steady_state(rule = "no_growth", on_violation = "warn")]
async fn under_no_growth() {
    answer().await;
}

/// Begins `count` requests, and then ends them in the same order.
fn wave(handler: Handler, count: usize) {
    let request = |_| -> Pin<Box<dyn Future<Output = ()>>> {
        match handler {
            Handler::Unguarded => Box::pin(answer()),
            Handler::Production => Box::pin(as_in_production()),
            Handler::NoGrowth => Box::pin(under_no_growth()),
        }
    };
    let mut requests: Vec<_> = (0..count).map(request).collect();
    let mut context = Context::from_waker(Waker::noop());
    while !requests.is_empty() {
        requests.retain_mut(|request| request.as_mut().poll(&mut context).is_pending());
    }
}

/// Ends the warm-up, and gives `work` a function that serves one sample.
fn with_server(load: Load, work: impl FnOnce(&dyn Fn() -> Outcome) -> Outcome) -> Outcome {
    keep_freed_memory();
    let (worked, reports) = gpu_guard::collect(|| {
        (0..SETTLING_STEPS).for_each(|_| wave(load.handler, 1));
        work(&|| {
            (0..REQUESTS / load.in_flight).for_each(|_| wave(load.handler, load.in_flight));
            Ok(())
        })
    });
    worked?;
    match load.handler {
        Handler::Unguarded => Ok(()),
        _ => ensure_clean(reports.last().unwrap_or(&Report::default()), &Source::Heap),
    }
}

pub fn live(load: Load) -> Outcome {
    with_server(load, |sample| serve_turns("", |_| time(REQUESTS, sample)))
}

pub fn record(load: Load) -> Outcome {
    with_server(load, |sample| sample())
}

/// A sample is a whole run of `gpu-guard report`.
pub fn replay(load: Load) -> Outcome {
    let traces = tempfile::tempdir().map_err(failed)?;
    let recording = [WORKER_FLAG, &json(&Job::RecordRequests(load))];
    succeed(
        this_program()?
            .args(recording)
            .env("GPU_GUARD_TRACE", traces.path()),
    )?;
    ensure_all_are_judged(&report(traces.path())?)?;
    serve_turns("", |_| time(REQUESTS, || report(traces.path()).map(drop)))
}

fn report(traces: &Path) -> Outcome<Output> {
    succeed(this_program()?.args([REPORT_COMMAND, "--json"]).arg(traces))
}

fn ensure_all_are_judged(replayed: &Output) -> Outcome {
    let summary: serde_json::Value = serde_json::from_slice(&replayed.stdout).map_err(failed)?;
    let judged = summary["processes"][0]["reports"][0]["judged_steps"].as_u64();
    match summary["complete"] == true && judged >= Some(REQUESTS as u64) {
        true => Ok(()),
        false => Err(failed(format!("the replay left steps out\n{summary:#}"))),
    }
}

fn this_program() -> Outcome<Command> {
    env::current_exe().map(Command::new).map_err(failed)
}

fn succeed(command: &mut Command) -> Outcome<Output> {
    let output = command.output().map_err(failed)?;
    match output.status.success() {
        true => Ok(output),
        false => Err(failed(format!("{command:?} gave {output:?}"))),
    }
}
