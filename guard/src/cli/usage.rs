//! `gpu-guard usage`.

use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime};

use super::output::{Error, Outcome, print};
use crate::system::usage::{Usage, UsageError, measure};

/// Shows the host and GPU memory of processes and their descendants
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Process ids, separated by commas or spaces [default: every process on a GPU]
    #[arg(long, value_name = "PID", num_args = 1.., value_parser = parse_pids)]
    pids: Vec<Vec<u32>>,

    /// Measure again every so many seconds, until those processes have ended
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = parse_seconds)]
    watch: Option<Duration>,

    /// Print JSON, one line for each measurement, with sizes in bytes and null for unknown
    #[arg(long)]
    json: bool,
}

/// Takes the quoted output of `pgrep` or `pidof` too.
fn parse_pids(text: &str) -> Result<Vec<u32>, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let parse = |word: &str| {
        word.parse()
            .map_err(|_| format!("`{word}` is not a process id"))
    };
    match words.filter(|word| !word.is_empty()).map(parse).collect() {
        Ok(pids) if Vec::is_empty(&pids) => Err("expected a process id".to_owned()),
        pids => pids,
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|interval| !interval.is_zero())
        .ok_or("expected a positive number of seconds, such as 2 or 0.5")
}

/// Leaves out this process, which descends from the shell that asks.
fn usage_of_others(pids: &[u32]) -> Result<Usage, UsageError> {
    measure(pids, Some(std::process::id()))
}

#[derive(serde::Serialize)]
struct Measurement<'a> {
    unix_time_ms: u128,
    #[serde(flatten)]
    usage: &'a Usage,
}

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        let mut pids = self.pids.concat();
        let mut usage = usage_of_others(&pids)?;
        while print(self.render(&usage)?)? {
            let Some(interval) = self.watch else { break };
            std::thread::sleep(interval);
            usage = loop {
                match usage_of_others(&pids) {
                    Ok(usage) => break usage,
                    Err(UsageError::NoSuchProcess(ended)) => pids.retain(|&pid| pid != ended),
                    Err(error) => return Err(error.into()),
                }
                if pids.is_empty() {
                    return Ok(Outcome::Clean);
                }
            };
        }
        Ok(Outcome::Clean)
    }

    fn render(&self, usage: &Usage) -> Result<String, Error> {
        if self.json {
            let unix_time_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
            return Ok(serde_json::to_string(&Measurement {
                unix_time_ms,
                usage,
            })? + "\n");
        }
        let hint = match usage.processes[..] {
            [] => "no process is listed on a GPU; name some with --pids\n",
            _ => "",
        };
        Ok(match self.watch {
            Some(_) if io::stdout().is_terminal() => format!("\x1b[H\x1b[2J{usage}{hint}"),
            Some(_) => format!("{usage}{hint}\n"),
            None => format!("{usage}{hint}"),
        })
    }
}
