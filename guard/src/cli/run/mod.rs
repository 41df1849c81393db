//! `gpu-guard run`: judges a program that was not built with the guard.
//!
//! The CUDA driver loads this very file into each process that starts CUDA. Each keeps its latest report in a folder,
//! so that one is there however the process ends.

mod child;
pub(super) mod injected;
mod reports;

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, io};

use super::output::{Error, Outcome, remark, warn};
use super::report;
use super::trace::merge::{Job, LeftOut, Selection};
use crate::config::{Options, Settings, environment};
use crate::model::frameworks::JAX_WITHOUT_POOL;
use crate::report::text::{Palette, Styled, printable};

/// Runs a CUDA program that was not rebuilt, and reports its leaks
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(super) struct Arguments {
    /// Also write a trace of each process into this folder
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,

    /// Also write the timeline, as one HTML page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const EXIT_CODES: &str = "Exit codes: the program's own if that is not 0, with 128 and the signal's number if it was \
                          killed; otherwise 1 if it leaks, 2 if nothing could be judged, and else 0.";

const INJECTION: &str = "CUDA_INJECTION64_PATH";

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        check_environment()?;
        let html = self.html.as_deref();
        report::outputs::check(html.as_slice())?;
        let folder = tempfile::Builder::new().prefix("gpu-guard-").tempdir();
        let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let trace = self.trace.clone().or(environment::get()?.trace.clone());
        let trace = trace.or(html.map(|_| folder.path().join("traces")));
        // The program may change its working directory before it starts CUDA.
        let trace = trace.map(path::absolute).transpose()?;
        let suppressions = environment::get()?.suppressions.as_ref();
        let suppressions = suppressions.map(path::absolute).transpose()?;
        let earlier_traces = trace.as_deref().map(reports::files).unwrap_or_default();

        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env(INJECTION, env::current_exe()?)
            .env(reports::FOLDER, path::absolute(folder.path())?)
            .envs(trace.iter().map(|it| ("GPU_GUARD_TRACE", it)))
            .envs(suppressions.map(|it| ("GPU_GUARD_SUPPRESSIONS", it)));
        if !(JAX_WITHOUT_POOL.iter()).any(|(name, _)| env::var_os(name).is_some()) {
            command.envs(JAX_WITHOUT_POOL);
        }
        let name = printable(self.command[0].display());
        let status = child::run(command).map_err(|it| format!("cannot run `{name}`: {it}"))?;

        let verdict = judge(&name, reports::read(folder.path()));
        let mut traces = trace.as_deref().map(reports::files).unwrap_or_default();
        traces.retain(|it| !earlier_traces.contains(it));
        let drawn = html.map_or(Ok(()), |out| report::draw(&traces, out));
        match (status, verdict, drawn) {
            (0, verdict @ (Ok(Outcome::Faulty) | Err(_)), Err(error)) => {
                warn(error.to_string());
                verdict
            }
            (0, verdict, drawn) => drawn.and(verdict),
            (status, verdict, drawn) => {
                let errors = verdict.err().into_iter().chain(drawn.err());
                errors.for_each(|it| warn(it.to_string()));
                remark(format_args!("`{name}` ended with status {status}"));
                Ok(Outcome::Passed(status))
            }
        }
    }
}

/// Refuses now what would otherwise stop the guard inside the program.
fn check_environment() -> Result<(), Error> {
    // SAFETY: the symbol is only looked for.
    let exported =
        unsafe { libloading::os::unix::Library::this().get::<*const ()>("InitializeInjection") };
    let cause = match Settings::resolve(Options::default()).map_err(|it| it.0)? {
        _ if exported.is_err() => {
            "this build cannot be loaded into a program; `run` needs one for glibc"
        }
        _ if env::var_os(INJECTION).is_some_and(|it| !it.is_empty()) => {
            "`CUDA_INJECTION64_PATH` is set, as by a profiler, and the driver loads only one tool; run without it"
        }
        _ if environment::get()?.keepers => {
            "`GPU_GUARD_KEEPERS` needs a program that is built with gpu-guard's `Heap`; unset it for `run`"
        }
        None => "`GPU_GUARD=off` would leave nothing to judge; unset it for `run`",
        Some(_) => return Ok(()),
    };
    Err(cause.into())
}

/// Prints the reports. Processes that judged nothing, such as helpers, count only if no other did.
fn judge(name: &str, mut processes: Vec<reports::Process>) -> Result<Outcome, Error> {
    if processes.is_empty() {
        return Err(format!("nothing was judged, because `{name}` never started CUDA").into());
    }
    let has_verdict = |it: &reports::Process| it.count() > 0 || it.gap().is_none();
    let is_judged = processes.iter().any(has_verdict);
    processes.retain(|it| has_verdict(it) || !is_judged);
    let job = Job::new(processes, LeftOut::default(), Selection::Rank);
    let _ = io::Write::write_fmt(
        &mut io::stderr(),
        format_args!("{}", Styled(&job, Palette::of(&io::stderr()))),
    );
    for process in &job.processes {
        let label = process.label();
        (process.warnings.iter()).for_each(|it| warn(format!("{label}: {it}")));
    }
    match is_judged {
        true => Ok(Outcome::clean_if(job.violations == 0)),
        false => {
            Err(format!("nothing was judged, because `{name}` did too little work on a GPU").into())
        }
    }
}
