//! The command line.

use pico_args::Arguments;

use crate::command_line::{self, Parsed, has_bug};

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
    pub fn from_command_line() -> Self {
        command_line::read(USAGE, Self::parse)
    }

    fn parse(arguments: &mut Arguments) -> Parsed<Self> {
        Ok(Self {
            steps: arguments.opt_value_from_str("--steps")?.unwrap_or(1000),
            leak: has_bug(arguments, "leak")?,
            gauge: !arguments.contains("--no-gauge"),
        })
    }
}
