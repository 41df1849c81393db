//! The command line.

use std::error::Error;
use std::process::exit;

use pico_args::Arguments;

const USAGE: &str = "\
usage: gpu-guard-burn [--steps N] [--bug leak] [--no-gauge]

  --steps N    the number of steps (default 1000)
  --bug leak   keep a 2 MiB tensor from every step, starting at step 20
  --no-gauge   watch the driver alone, which sees the leak only once burn's pool is full";

pub struct Options {
    pub steps: u64,
    pub leak: bool,
    pub gauge: bool,
}

impl Options {
    /// Exits after `--help` or a mistake.
    pub fn from_command_line() -> Self {
        let mut arguments = Arguments::from_env();
        if arguments.contains(["-h", "--help"]) {
            println!("{USAGE}");
            exit(0);
        }
        Self::parse(arguments).unwrap_or_else(|error| {
            eprintln!("error: {error}\n\n{USAGE}");
            exit(2)
        })
    }

    fn parse(mut arguments: Arguments) -> Result<Self, Box<dyn Error>> {
        let bug = |name: &str| (name == "leak").then_some(()).ok_or("expected `leak`");
        let options = Self {
            steps: arguments.opt_value_from_str("--steps")?.unwrap_or(1000),
            leak: arguments.opt_value_from_fn("--bug", bug)?.is_some(),
            gauge: !arguments.contains("--no-gauge"),
        };
        match arguments.finish().first() {
            Some(extra) => Err(format!("unexpected argument `{}`", extra.display()).into()),
            None => Ok(options),
        }
    }
}
