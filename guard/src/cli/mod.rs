//! The `gpu-guard` program.

mod doctor;
mod report;
mod usage;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Reads gpu-guard's traces, and shows who holds GPU memory and why CUDA does not start.
#[derive(Parser)]
#[command(name = "gpu-guard", version, after_help = EXIT_CODES)]
enum Command {
    Report(report::Arguments),
    Usage(usage::Arguments),
    Doctor(doctor::Arguments),
}

const EXIT_CODES: &str = "Exit codes: 0 all is well; 1 `report` found a violation or `doctor` an \
                          error; 2 the command itself failed.";

/// What a command found.
enum Outcome {
    Clean,
    Faulty,
}

type Error = Box<dyn std::error::Error>;

/// Runs the program on the process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Report(arguments) => arguments.run(),
        Command::Usage(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
    };
    match outcome {
        Ok(Outcome::Clean) => ExitCode::SUCCESS,
        Ok(Outcome::Faulty) => ExitCode::from(1),
        Err(error) => {
            remark(format_args!("error: {error}"));
            ExitCode::from(2)
        }
    }
}

fn remark(text: impl std::fmt::Display) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "gpu-guard: {text}");
}

/// Writes to stdout, and says whether anyone still reads it. `| head` is no error.
fn print(text: impl std::fmt::Display) -> Result<bool, Error> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write to stdout: {error}").into()),
    }
}
