//! The `gpu-guard` command line. It is public only for its binary and the fuzzers.

mod bounded;
mod compare;
mod doctor;
pub mod fuzzing;
mod inputs;
mod output;
mod portable;
mod report;
#[cfg(target_os = "linux")]
mod run;
mod trace;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use output::remark;
#[cfg(target_os = "linux")]
pub use run::injected::inject;

/// Finds a CUDA program's leaks, reads and compares traces, and shows who holds GPU memory and why CUDA does not start.
#[derive(Parser)]
#[command(name = "gpu-guard", version, after_help = EXIT_CODES)]
enum Command {
    #[cfg(target_os = "linux")]
    Run(run::Arguments),
    Report(report::Arguments),
    Compare(compare::Arguments),
    Usage(usage::Arguments),
    Doctor(doctor::Arguments),
}

const EXIT_CODES: &str = "Exit codes: 0 all is well; 1 `run` or `report` found a violation, `compare` that or a \
                          regression, or `doctor` an error; 2 the run is incomplete, or the command itself \
                          failed.";

/// Runs the command line on the process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        #[cfg(target_os = "linux")]
        Command::Run(arguments) => arguments.run(),
        Command::Report(arguments) => arguments.run(),
        Command::Compare(arguments) => arguments.run(),
        Command::Usage(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
    };
    match outcome {
        Ok(outcome) => outcome.into(),
        Err(error) => {
            remark(format_args!("error: {error}"));
            ExitCode::from(2)
        }
    }
}
