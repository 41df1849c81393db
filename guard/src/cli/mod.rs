//! The `gpu-guard` command line. It is public only for its binary and the fuzzers.

mod bounded;
mod compare;
mod doctor;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod inputs;
mod output;
mod portable;
mod report;
mod trace;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use output::remark;

/// Reads and compares gpu-guard's traces, and shows who holds GPU memory and why CUDA does not start.
#[derive(Parser)]
#[command(name = "gpu-guard", version, after_help = EXIT_CODES)]
enum Command {
    Report(report::Arguments),
    Compare(compare::Arguments),
    Usage(usage::Arguments),
    Doctor(doctor::Arguments),
}

const EXIT_CODES: &str = "Exit codes: 0 all is well; 1 `report` found a violation, `compare` that or a \
                          regression, or `doctor` an error; 2 the run is incomplete, or the command itself \
                          failed.";

/// Runs the command line on the process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Report(arguments) => arguments.run(),
        Command::Compare(arguments) => arguments.run(),
        Command::Usage(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
    };
    match outcome {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            remark(format_args!("error: {error}"));
            ExitCode::from(2)
        }
    }
}
