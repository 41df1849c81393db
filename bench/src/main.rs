//! What the guard costs, beside its targets and other tools.
//!
//! ```text
//! cargo run --release -p gpu-guard-bench [--features candle] [-- SECTION...]
//! ```
//!
//! CUPTI cannot be unloaded, so each variant runs in worker processes of its own. They live as long
//! as their section, and take short turns in a shuffled order. A ratio compares turns of one round.

mod contest;
mod crew;
mod machine;
mod protocol;
mod sections;
mod series;
mod table;
mod worker;

use std::process::ExitCode;
use std::time::Instant;

use sections::SECTIONS;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, job] = &arguments[..]
        && flag == protocol::WORKER_FLAG
    {
        worker::main(job);
        return ExitCode::SUCCESS;
    }
    if arguments
        .first()
        .is_some_and(|word| word == protocol::REPORT_COMMAND)
    {
        return gpu_guard::cli::main();
    }
    if arguments
        .iter()
        .any(|word| word == "--help" || word == "-h")
    {
        println!("{}", usage());
        return ExitCode::SUCCESS;
    }
    let is_section = |word: &str| SECTIONS.iter().any(|section| section.name == word);
    if let Some(unknown) = arguments.iter().find(|word| !is_section(word)) {
        eprintln!("there is no section `{unknown}`\n\n{}", usage());
        return ExitCode::from(2);
    }
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build, whose figures mean little: add `--release`");
    }

    println!("{}", machine::description());
    println!("Each figure is a median over the rounds, with its quartiles in brackets.");
    let mut failed = false;
    for section in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|word| word == section.name) {
            println!("\n{}: {}", section.name, section.title);
            let started = Instant::now();
            let table = (section.run)();
            println!("{table}  ({:.1} s)", started.elapsed().as_secs_f64());
            failed |= table.has_failure();
        }
    }
    ExitCode::from(u8::from(failed))
}

fn usage() -> String {
    let sections = SECTIONS.map(|section| format!("\n  {:<12}{}", section.name, section.title));
    format!(
        "usage: gpu-guard-bench [SECTION...]\n\n\
         It runs every section unless some are named. It exits with 1 if a variant fails to run,\n\
         but not for one that is skipped or misses its target.\n{}",
        sections.concat()
    )
}
