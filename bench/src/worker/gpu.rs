//! The jobs that run on a GPU.

use std::hint::black_box;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use gpu_guard::alloc::{Cache, GuardedAllocator};
use gpu_guard::{Guard, Rule, Source, Watch};
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::gpu::usable_gpu;
use gpu_guard_examples::math::{CudaMath, HostMath, Math};
use gpu_guard_examples::model::{BATCH_SIZE, Model, WIDTH};

use super::{SETTLING_STEPS, cupti, ensure_judged, nested, serve_turns, time};
use crate::protocol::{Absent, Mode, Outcome, Watcher, failed};

/// In the first quarter of a second of its work, a program with no marked loop judges its calls itself.
const SETTLING_STEPS_UNDER_RUN: usize = 200;

pub fn context() -> Outcome<Arc<CudaContext>> {
    usable_gpu().map_err(Absent::Skipped)
}

pub fn name() -> Outcome<String> {
    context()?.name().map_err(failed)
}

/// A step that has been set up.
pub struct Workload<F> {
    pub description: &'static str,
    pub rule: Rule,
    pub on_gpu: bool,
    /// How many steps make one sample, and how many operations that is.
    pub steps: usize,
    pub operations: usize,
    pub step: F,
}

impl<F: FnMut() -> Outcome> Workload<F> {
    pub fn serve(mut self, watcher: &Watcher) -> Outcome {
        let guard = |rule, watch| Some(Guard::builder().rule(rule).watch(watch).build());
        let guard = match watcher {
            Watcher::Nothing | Watcher::Injected => None,
            Watcher::EmptyCallback(path) => cupti::subscribe_empty_callback(path).map(|()| None)?,
            Watcher::Guard => guard(self.rule, Watch::Auto),
            Watcher::Counters => guard(self.rule, Watch::Counters),
            Watcher::Adaptive => guard(Rule::NoLeak, Watch::Adaptive),
        };
        let mut step = |mode| match &guard {
            Some(guard) if mode == Mode::Watched => guard.step(&mut self.step),
            _ => (self.step)(),
        };
        let settling = match watcher {
            Watcher::Injected => SETTLING_STEPS_UNDER_RUN,
            _ => SETTLING_STEPS,
        };
        (0..settling).try_for_each(|_| step(Mode::Watched))?;
        serve_turns(self.description, |mode| {
            time(self.operations, || {
                (0..self.steps).try_for_each(|_| step(mode))
            })
        })?;

        let report = guard.map(Guard::finish).unwrap_or_default();
        match watcher {
            Watcher::Nothing | Watcher::Counters | Watcher::Adaptive
                if cupti::loaded().is_some() =>
            {
                Err(failed("CUPTI was loaded"))
            }
            Watcher::EmptyCallback(_) if !cupti::was_called() => {
                Err(failed("the callback was never called"))
            }
            Watcher::Injected if cupti::loaded().is_none() => Err(failed("nothing was injected")),
            Watcher::Nothing | Watcher::EmptyCallback(_) | Watcher::Injected => Ok(()),
            Watcher::Counters | Watcher::Adaptive => {
                ensure_judged(&report, |source| *source == Source::Counters)
            }
            Watcher::Guard if !self.on_gpu => {
                ensure_judged(&report, |source| *source == Source::Allocators)
            }
            Watcher::Guard if cupti::loaded().is_none() => {
                Err(Absent::Skipped("CUPTI was not found".into()))
            }
            Watcher::Guard => {
                ensure_judged(&report, |source| matches!(source, Source::Driver { .. }))
            }
        }
    }
}

/// Like the example, it falls back on the host back end.
pub fn train(watcher: &Watcher) -> Outcome {
    match usable_gpu() {
        Ok(context) => train_with(
            &CudaMath::new(context.default_stream()).map_err(failed)?,
            true,
            watcher,
        ),
        Err(_) => train_with(&HostMath, false, watcher),
    }
}

fn train_with(math: &impl Math, on_gpu: bool, watcher: &Watcher) -> Outcome {
    let gpu = GuardedAllocator::new(math.backend());
    let mut model = Model::new(math, &gpu, WIDTH, BATCH_SIZE).map_err(failed)?;
    let cache = Cache::new(gpu).map_err(failed)?;
    let batch = spirals(BATCH_SIZE, BATCH_SIZE).remove(0);
    let workload = Workload {
        description: if on_gpu {
            "On the GPU"
        } else {
            "On the host back end"
        },
        rule: Rule::Strict,
        on_gpu,
        steps: 1,
        operations: 1,
        step: || model.step(&cache, &batch).map(drop).map_err(failed),
    };
    workload.serve(watcher)
}

/// Plain cudarc, as frameworks use it. Nothing synchronises, so the driver's pool keeps its memory.
pub fn allocation(watcher: &Watcher) -> Outcome {
    const COUNT: usize = 100;
    let stream = context()?.default_stream();
    let allocate = |_| {
        // SAFETY: the buffer is never read.
        let buffer = unsafe { stream.alloc::<u8>(4 << 20) };
        black_box(buffer).map(drop).map_err(failed)
    };
    let workload = Workload {
        description: "cudarc",
        rule: Rule::NoGrowth,
        on_gpu: true,
        steps: 1,
        operations: COUNT,
        step: || nested(|| (0..COUNT).try_for_each(allocate)),
    };
    workload.serve(watcher)
}
