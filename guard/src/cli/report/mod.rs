//! `gpu-guard report`.

mod baseline;
pub(super) mod outputs;

use std::io;
use std::path::{Path, PathBuf};

use self::outputs::save;
use super::inputs::{self, open, unreadable};
use super::output::{Error, Outcome, print_as, remark, warn};
use crate::cli::trace::merge::{Job, Selection};
use crate::cli::trace::page::Page;
use crate::cli::trace::process::Process;
use crate::cli::trace::replay::{Overrides, Views, replay};
use crate::cli::trace::snapshot::{MOST_EVENTS, Snapshot};
use crate::cli::trace::symbols::RecordedSymbols;
use crate::model::Place;
use crate::report::text::{Palette, Styled, printable};

/// Judges the traces that GPU_GUARD_TRACE=DIR recorded, merged over ranks
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(super) struct Arguments {
    /// Traces, plain or gzipped, or folders of them; `-` is stdin
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    overrides: Overrides,

    /// Read only the trace of this rank
    #[arg(long)]
    rank: Option<u32>,

    /// Exit with 0, and not 2, if a run that shows no violation is incomplete or judged nothing
    #[arg(long)]
    allow_incomplete: bool,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Also write a baseline for `compare`, with no absolute path or host name, if the run is complete
    #[arg(long, value_name = "OUT")]
    baseline: Option<PathBuf>,

    /// Also write the timeline, as one HTML page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Also write a pickle for PyTorch's memory viewer, of the first process with a violation
    #[arg(long, value_name = "OUT")]
    snapshot: Option<PathBuf>,
}

const EXIT_CODES: &str = "Exit codes: 0 the whole run was judged, and has no violation; 1 it has one; \
                          2 it is incomplete, judged nothing or cannot be read.";

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        let (html, snapshot) = (self.html.as_deref(), self.snapshot.as_deref());
        let baseline = self.baseline.as_deref();
        let outputs: Vec<&Path> = [html, snapshot, baseline].into_iter().flatten().collect();
        outputs::check(&outputs)?;
        let (files, left_out) = inputs::files(&self.paths, self.rank, &outputs)?;
        let (mut processes, mut page) = (Vec::<Process>::new(), Page::default());
        // The snapshot so far, with the position of its process.
        let mut subject: Option<(usize, Snapshot, RecordedSymbols)> = None;
        for file in &files {
            let mut views = Views {
                timeline: html.map(|_| Default::default()),
                snapshot: snapshot.map(|_| Default::default()),
                workers: (self.json || baseline.is_some()).then(Default::default),
            };
            let (process, symbols) = play(file, self.overrides, &mut views)?;
            if self.rank.is_some() && self.rank != process.rank {
                continue;
            }
            if let Some(timeline) = views.timeline {
                page.add(&process, files.len() > 1, timeline, &symbols);
            }
            let order = |process: &Process| (process.count() == 0, process.rank);
            if subject
                .as_ref()
                .is_none_or(|it| order(&process) < order(&processes[it.0]))
            {
                subject = views.snapshot.map(|it| (processes.len(), it, symbols));
            }
            processes.push(process);
        }
        if let (Some(rank), []) = (self.rank, processes.as_slice()) {
            return Err(format!("there is no trace of rank {rank}").into());
        }
        let pickle = subject.map(|(index, snapshot, symbols)| {
            let process = &processes[index];
            (
                snapshot.pickle(&symbols, process.started_unix_ms),
                describe(&snapshot, process),
            )
        });

        let selection = match (self.rank, self.paths.as_slice()) {
            (Some(_), _) => Selection::Rank,
            (None, [path]) if !path.is_dir() => Selection::File,
            (None, _) => Selection::All,
        };
        let run = Job::new(processes, left_out, selection);
        run.all_warnings().for_each(warn);
        print_as(self.json, &run, Styled(&run, Palette::of(&io::stdout())))?;
        if let Some(out) = html {
            save(out, page.render(&run).as_bytes())?;
        }
        if let Some((out, (bytes, about))) = snapshot.zip(pickle) {
            save(out, &bytes)?;
            remark(about);
        }
        let gap = run.gap.as_ref().filter(|_| !self.allow_incomplete);
        match (baseline, gap) {
            (Some(out), None) => save(out, baseline::render(&run).as_bytes())?,
            (Some(out), Some(_)) => warn(format!(
                "{} is not written, since the run is incomplete",
                out.display()
            )),
            (None, _) => {}
        }
        match gap {
            Some(gap) if run.violations == 0 => Err(format!(
                "the run is incomplete: {}; `--allow-incomplete` accepts that",
                printable(gap)
            )
            .into()),
            _ => Ok(Outcome::clean_if(run.violations == 0)),
        }
    }
}

/// Writes the page of some traces, and prints nothing.
#[cfg(target_os = "linux")]
pub(super) fn draw(files: &[PathBuf], out: &Path) -> Result<(), Error> {
    if files.is_empty() {
        return Err(format!("{} is not written, since there is no trace", out.display()).into());
    }
    let (mut processes, mut page) = (Vec::new(), Page::default());
    for file in files {
        let mut views = Views {
            timeline: Some(Default::default()),
            ..Views::default()
        };
        let (process, symbols) = play(file, Overrides::default(), &mut views)?;
        (views.timeline.into_iter())
            .for_each(|it| page.add(&process, files.len() > 1, it, &symbols));
        processes.push(process);
    }
    let job = Job::new(processes, Default::default(), Selection::All);
    save(out, page.render(&job).as_bytes())
}

fn play(
    file: &Path,
    overrides: Overrides,
    views: &mut Views,
) -> Result<(Process, RecordedSymbols), Error> {
    let replayed = open(file).and_then(|input| replay(input, overrides, views));
    let (mut process, symbols) = replayed.map_err(|error| unreadable(file, &error))?;
    process.file = file.display().to_string();
    Ok((process, symbols))
}

fn describe(snapshot: &Snapshot, process: &Process) -> String {
    let mut about = format!("the snapshot is of {}", process.label());
    for (place, device) in snapshot.devices() {
        if place.device.map(Place::device) != Some(place) {
            about += &format!("; its device {device} is {place}");
        }
    }
    if snapshot.is_partial() {
        about += &format!("; its history is the last {MOST_EVENTS} allocations and frees");
    }
    about
}
