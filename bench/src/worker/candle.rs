//! The jobs that train a model in candle.

use candle_core::{DType, Device, Tensor};
use gpu_guard::{Guard, NoticeKind, OnViolation, Report, Rule, Source, Watch};
use gpu_guard_candle::mlp::{Shape, Trainer};

use super::gpu::Workload;
use super::{SETTLING_STEPS, ensure_judged, serve_turns, time};
use crate::protocol::{Mode, Outcome, Watcher, failed};

/// `torch_worker.py` takes the same.
const BATCH_SIZES: [usize; 4] = [512, 136, 344, 64];

fn trainer() -> Outcome<(Trainer, Device)> {
    let device = Device::new_cuda(0).map_err(failed)?;
    Ok((Trainer::new(Shape::FULL, &device).map_err(failed)?, device))
}

pub fn fixed(watcher: &Watcher) -> Outcome {
    let (mut trainer, _) = trainer()?;
    serve(watcher, 1, || trainer.step().map(drop).map_err(failed))
}

/// `no_growth` is the bare mode and `no_leak` the watched one, since processes differ more than the rules
/// do. Each turn has a thread of its own, or `no_leak` would judge the other's steps as time between its own.
pub fn both_rules(age: usize) -> Outcome {
    let (mut trainer, _) = trainer()?;
    let guards = [Rule::NoGrowth, Rule::NoLeak].map(|rule| Guard::builder().rule(rule).build());
    for _ in 0..age {
        guards[1].step(|| trainer.step().map_err(failed))?;
    }
    let mut turn = |mode| {
        let guard = &guards[usize::from(mode == Mode::Watched)];
        let work = || {
            time(1, || {
                guard.step(|| trainer.step().map(drop).map_err(failed))
            })
        };
        std::thread::scope(|scope| scope.spawn(work).join())
            .map_err(|_| failed("a step panicked"))?
    };
    for mode in [Mode::Bare, Mode::Watched].repeat(SETTLING_STEPS / 4) {
        turn(mode)?;
    }
    serve_turns("candle", turn)?;
    let is_driver = |source: &Source| matches!(source, Source::Driver { .. });
    guards
        .into_iter()
        .try_for_each(|guard| ensure_judged(&guard.finish(), is_driver))
}

/// Each loss is held over, so the totals vary from step to step too.
pub fn varying(watcher: &Watcher) -> Outcome {
    let ((mut trainer, _), mut sizes, mut last) = (trainer()?, BATCH_SIZES, None);
    serve(watcher, BATCH_SIZES.len(), || {
        sizes.rotate_left(1);
        trainer.rows = sizes[0];
        let loss = last.insert(trainer.update().map_err(failed)?);
        loss.to_scalar::<f32>().map(drop).map_err(failed)
    })
}

fn serve(watcher: &Watcher, steps: usize, step: impl FnMut() -> Outcome) -> Outcome {
    let workload = Workload {
        description: "candle",
        rule: Rule::NoGrowth,
        on_gpu: true,
        steps,
        operations: steps,
        step,
    };
    workload.serve(watcher)
}

/// The leak goes on for this many steps, which is enough to have it named.
const LEAKING_STEPS: usize = 1536;

/// The leak is one small block in each step. It stops before the steps are timed, which then do what others do.
/// A process with no guard goes through the same steps, so that it is as old and holds the same blocks.
pub fn after_leak(mode: Mode) -> Outcome {
    const LEAK_STARTS: usize = 5000;
    let ((mut trainer, device), mut kept) = (trainer()?, Vec::new());
    let builder = Guard::builder().rule(Rule::NoLeak).watch(Watch::Adaptive);
    let guard = (mode == Mode::Watched).then(|| builder.on_violation(OnViolation::Collect).build());
    let mut step = |mode, leaks: bool| {
        let mut work = || {
            if leaks {
                kept.push(Tensor::zeros(4096, DType::F32, &device)?);
            }
            trainer.step()
        };
        let done = match &guard {
            Some(guard) if mode == Mode::Watched => guard.step(work),
            _ => work(),
        };
        done.map(drop).map_err(failed)
    };
    (1..LEAK_STARTS).try_for_each(|_| step(mode, false))?;
    (0..LEAKING_STEPS).try_for_each(|_| step(mode, true))?;
    if guard
        .as_ref()
        .is_some_and(|it| it.stats().leak_warnings == 0)
    {
        return Err(failed("the leak was not named in time"));
    }
    let description =
        format!("A leak from step {LEAK_STARTS} was named within {LEAKING_STEPS} steps");
    serve_turns(&description, |mode| time(1, || step(mode, false)))?;
    guard.map_or(Ok(()), |guard| ensure_leak_is_named(&guard.finish()))
}

fn ensure_leak_is_named(report: &Report) -> Outcome {
    let warning = report
        .notices
        .iter()
        .find(|it| it.kind == NoticeKind::Growing);
    let lines = (1..).zip(include_str!("candle.rs").lines());
    let leaking = lines
        .filter(|(_, line)| line.trim().starts_with("kept.push"))
        .map(|it| it.0)
        .next();
    let named = warning.zip(leaking);
    match named.is_some_and(|(it, line)| it.message.contains(&format!("candle.rs:{line}"))) {
        true => Ok(()),
        false => Err(failed(format!("the leak's line was not named\n{report}"))),
    }
}
