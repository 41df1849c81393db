//! What this machine has, and so which programs it can run.

use std::sync::LazyLock;

use crate::crew::{Program, enquire};
use crate::protocol::{Absent, Job, Outcome, Watcher, failed};

static GPU: LazyLock<Outcome<String>> = LazyLock::new(|| enquire(Job::NameGpu));
static CUPTI: LazyLock<Outcome<String>> =
    LazyLock::new(|| GPU.clone().and_then(|_| enquire(Job::FindCupti)));

pub fn description() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let [gpu, cupti] = [&GPU, &CUPTI]
        .map(|found| Outcome::clone(found).unwrap_or_else(|absent| absent.to_string()));
    format!(
        "CPU: {model}, {} cores\nGPU: {gpu}\nCUPTI: {cupti}",
        cores()
    )
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn anywhere(job: Job) -> Outcome<Program> {
    Ok(Program::Own(job))
}

pub fn with_cores(needed: usize, program: Outcome<Program>) -> Outcome<Program> {
    match cores() {
        cores if cores >= needed => program,
        cores => Err(Absent::Skipped(format!(
            "it needs {needed} cores, and there are {cores}"
        ))),
    }
}

pub fn on_gpu(program: Program) -> Outcome<Program> {
    GPU.clone().map(|_| program)
}

pub fn empty_callback(job: impl FnOnce(Watcher) -> Job) -> Outcome<Program> {
    Ok(Program::Own(job(Watcher::EmptyCallback(
        CUPTI.clone()?.into(),
    ))))
}

/// This program does not serve as the tool, which is linked as a library.
pub fn injected(program: Program) -> Outcome<Program> {
    let this = std::env::current_exe().map_err(failed)?;
    match this.with_file_name("gpu-guard") {
        tool if tool.is_file() => Ok(Program::Injected(tool, program.into())),
        _ => Err(Absent::Skipped(
            "first run `cargo build --release -p gpu-guard --features cli`".into(),
        )),
    }
}

pub fn built(program: Outcome<Program>) -> Outcome<Program> {
    match cfg!(feature = "candle") {
        true => program,
        false => Err(Absent::Skipped(
            "build with `--features candle`, which needs nvcc".into(),
        )),
    }
}
