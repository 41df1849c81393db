//! The job that allocates on a GPU from several threads, as data-parallel training does.

use std::sync::Barrier;
use std::thread;

use cudarc::driver::{CudaStream, result};
use gpu_guard::{Guard, Rule, Source};

use super::{SETTLING_STEPS, cupti, ensure_judged, gpu, nested, serve_turns, time};
use crate::protocol::{Outcome, Watcher, failed};

const BLOCKS_IN_A_STEP: usize = 100;

/// A turn's figure is the mean of the threads' own.
pub fn threads(count: usize, watcher: &Watcher) -> Outcome {
    let context = gpu::context()?;
    let streams = (0..count).map(|_| context.new_stream().map_err(failed));
    let streams = streams.collect::<Outcome<Vec<_>>>()?;
    if let Watcher::EmptyCallback(path) = watcher {
        cupti::subscribe_empty_callback(path)?;
    }
    let together = Barrier::new(count);
    serve_turns("", |_| {
        thread::scope(|scope| {
            let threads = streams
                .iter()
                .map(|stream| scope.spawn(|| turn(stream, watcher, &together)));
            let threads: Vec<_> = threads.collect();
            let figures = threads
                .into_iter()
                .map(|thread| thread.join().expect("a healthy loop"));
            Ok(figures.sum::<Outcome<f64>>()? / count as f64)
        })
    })?;
    match watcher {
        Watcher::EmptyCallback(_) if !cupti::was_called() => {
            Err(failed("the callback was never called"))
        }
        _ => Ok(()),
    }
}

/// A thread that fails still meets the others, which would wait for it for ever.
fn turn(stream: &CudaStream, watcher: &Watcher, together: &Barrier) -> Outcome<f64> {
    let bound = stream.context().bind_to_thread().map_err(failed);
    let is_guarded = matches!(watcher, Watcher::Guard);
    let guard = is_guarded.then(|| Guard::builder().rule(Rule::NoGrowth).build());
    let work = || nested(|| (0..BLOCKS_IN_A_STEP).try_for_each(|_| allocate_and_free(stream)));
    let step = || guard.as_ref().map_or_else(work, |guard| guard.step(work));
    let settled = bound.and_then(|()| (0..SETTLING_STEPS).try_for_each(|_| step()));
    together.wait();
    let figure = settled.and_then(|()| time(BLOCKS_IN_A_STEP, step));
    together.wait();
    if let (Some(guard), Ok(_)) = (guard, &figure) {
        let is_driver = |source: &Source| matches!(source, Source::Driver { .. });
        ensure_judged(&guard.finish(), is_driver)?;
    }
    figure
}

/// These are the driver's two calls alone. With several streams, cudarc's `alloc` would add events,
/// whose time would hide the guard's.
fn allocate_and_free(stream: &CudaStream) -> Outcome {
    let stream = stream.cu_stream();
    // SAFETY: the stream is live, and the block is freed once and never used.
    unsafe { result::malloc_async(stream, 4 << 20).and_then(|it| result::free_async(it, stream)) }
        .map_err(failed)
}
