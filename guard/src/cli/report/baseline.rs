//! A run as a file to commit: what `compare` reads, and nothing of the machine that made it.

use std::path::Path;

use serde_json::json;

use crate::cli::portable;
use crate::cli::trace::merge::{JSON_VERSION, Job};
use crate::cli::trace::process::Process;
use crate::model::Frame;
use crate::report::Report;

/// It has the form of `report --json`. Texts may quote any path, so none of them is kept.
pub(super) fn render(run: &Job) -> String {
    let here = std::env::current_dir()
        .ok()
        .filter(|it| it.parent().is_some());
    let processes = run.processes.iter().map(|process: &Process| {
        let reports = process.reports.iter().map(|it| report(it, here.as_deref()));
        json!({
            "rank": process.rank,
            "complete": process.complete,
            "signal": process.signal,
            "dropped": process.count(),
            "worker_lines": process.worker_lines,
            "reports": reports.collect::<Vec<_>>(),
        })
    });
    let processes: Vec<_> = processes.collect();
    let baseline =
        json!({ "version": JSON_VERSION, "left_out": run.left_out, "processes": processes });
    format!("{baseline:#}\n")
}

fn report(report: &Report, here: Option<&Path>) -> Report {
    let mut usage = report.usage.clone();
    let sites = usage.iter_mut().flat_map(|it| &mut it.sites);
    sites
        .flat_map(|it| &mut it.frames)
        .for_each(|it| shorten(it, here));
    Report {
        name: portable::name(&report.name),
        rule: report.rule,
        steps: report.steps,
        judged_steps: report.judged_steps,
        steady_steps: report.steady_steps,
        usage,
        watched: report.watched.clone(),
        threads: report.threads,
        ..Report::default()
    }
}

/// The user's files below the working directory are named from there.
fn shorten(frame: &mut Frame, here: Option<&Path>) {
    let here = here.filter(|_| frame.is_users());
    if let Some(file) = &mut frame.file {
        *file = portable::path(
            here.and_then(|it| file.strip_prefix(it).ok())
                .unwrap_or(file),
        );
    }
}
