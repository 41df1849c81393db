//! A worker process: it sets up one job, and measures it whenever it is asked to.

#[cfg(feature = "candle")]
mod candle;
mod crowds;
mod cupti;
mod gpu;
mod heap;
mod keepers;
mod requests;
mod steps;
mod streams;

use std::hint::black_box;
use std::time::Instant;

use gpu_guard::{Report, Size, Source};

use crate::protocol::{Job, Mode, Outcome, REPLY_PREFIX, Reply, Request, TURN, failed, json};
use crate::series::median;

/// A guard does extra work in its first steps, and so do libraries.
const SETTLING_STEPS: usize = 16;

pub fn main(job: &str) {
    let outcome = serde_json::from_str(job).map_err(failed).and_then(run);
    reply(&outcome.map_or_else(Reply::Absent, |()| Reply::Done));
}

fn run(job: Job) -> Outcome {
    match job {
        Job::NameGpu => gpu::name().map(|name| reply(&Reply::Ready(name))),
        Job::FindCupti => cupti::find().map(|path| reply(&Reply::Ready(path))),
        Job::EmptyStep(form) => steps::empty_step(form),
        Job::Train(watcher) => gpu::train(&watcher),
        #[cfg(feature = "candle")]
        Job::Candle(watcher) => candle::fixed(&watcher),
        #[cfg(feature = "candle")]
        Job::VaryingCandle(watcher) => candle::varying(&watcher),
        #[cfg(feature = "candle")]
        Job::CandleAfterLeak(mode) => candle::after_leak(mode),
        #[cfg(feature = "candle")]
        Job::CandleRules(age) => candle::both_rules(age),
        #[cfg(not(feature = "candle"))]
        Job::Candle(_) | Job::VaryingCandle(_) | Job::CandleAfterLeak(_) | Job::CandleRules(_) => {
            Err(failed("this build has no candle"))
        }
        Job::Allocation(watcher) => gpu::allocation(&watcher),
        Job::SmallBlocks(allocator) => heap::small_blocks(allocator),
        Job::Threads(count) => heap::threads(count),
        Job::Streams(count, watcher) => streams::threads(count, &watcher),
        Job::Requests(load) => requests::live(load),
        Job::RecordRequests(load) => requests::record(load),
        Job::ReplayRequests(load) => requests::replay(load),
        Job::LiveGuards(count) => crowds::live_guards(count),
        Job::DroppedTracker(other_blocks) => crowds::dropped_tracker(other_blocks),
        Job::OwnMemory(policy) => heap::own_memory(policy),
        Job::Scan(blocks, mib) => keepers::scan(blocks, Size::mib(mib)),
        Job::ScanningGuards(count) => keepers::scanning_guards(count),
        Job::Reserve(mib) => keepers::reserve(Size::mib(mib)),
    }
}

fn reply(reply: &Reply) {
    println!("{REPLY_PREFIX}{}", json(reply));
}

/// Answers requests until it is told to finish.
fn serve(description: &str, mut answer: impl FnMut(Request) -> Outcome<f64>) -> Outcome {
    reply(&Reply::Ready(description.to_owned()));
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line.map_err(failed)?).map_err(failed)? {
            Request::Finish => break,
            request => reply(&Reply::Figure(answer(request)?)),
        }
    }
    Ok(())
}

fn serve_turns(description: &str, mut turn: impl FnMut(Mode) -> Outcome<f64>) -> Outcome {
    serve(description, |request| match request {
        Request::Turn(mode) => turn(mode),
        other => Err(failed(format!("this job cannot answer {other:?}"))),
    })
}

/// Repeats `sample` for a turn, and returns the median nanoseconds of one of its `operations`.
fn time(operations: usize, mut sample: impl FnMut() -> Outcome) -> Outcome<f64> {
    // The last turn was another process's, so the caches are cold and the GPU has to switch.
    sample()?;
    let (mut times, turn) = (Vec::new(), Instant::now());
    while times.len() < 3 || turn.elapsed() < TURN {
        let started = Instant::now();
        sample()?;
        times.push(started.elapsed().as_nanos() as f64);
    }
    Ok(median(times) / operations as f64)
}

/// Runs `work` under 40 more frames.
fn nested<R>(mut work: impl FnMut() -> R) -> R {
    #[inline(never)]
    fn descend<R>(frames: usize, work: &mut dyn FnMut() -> R) -> R {
        let result = if frames > 1 {
            descend(frames - 1, work)
        } else {
            work()
        };
        // Something after the call keeps it from becoming a jump.
        black_box(frames);
        result
    }
    descend(black_box(40), &mut work)
}

/// A guard that saw nothing is cheap, and proves nothing.
fn ensure_judged(report: &Report, source: impl Fn(&Source) -> bool) -> Outcome {
    if report.judged_steps > 0 && report.watched.iter().any(source) {
        Ok(())
    } else {
        Err(failed(format!(
            "the guard did not judge what it was meant to\n{report}"
        )))
    }
}

/// A healthy loop with a violation would be timed on the guard's slow path.
fn ensure_clean(report: &Report, source: &Source) -> Outcome {
    match report.violations.is_empty() {
        true => ensure_judged(report, |watched| watched == source),
        false => Err(failed(format!("a healthy loop failed\n{report}"))),
    }
}
