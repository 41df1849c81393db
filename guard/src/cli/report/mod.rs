//! `gpu-guard report`.

mod outputs;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use self::outputs::save;
use super::inputs::{self, open, unreadable};
use super::output::{Error, Outcome, print, remark, warn};
use crate::cli::trace::merge::{Job, Selection};
use crate::cli::trace::page::Page;
use crate::cli::trace::process::Process;
use crate::cli::trace::replay::{Overrides, Views, replay};
use crate::cli::trace::snapshot::{MOST_EVENTS, Snapshot};
use crate::cli::trace::symbols::RecordedSymbols;
use crate::model::Place;
use crate::report::text::{Palette, Styled};

/// Judges the traces that GPU_GUARD_TRACE=DIR recorded, merged over ranks
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Traces, plain or gzipped, or folders of them; `-` is stdin
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    overrides: Overrides,

    /// Read only the trace of this rank
    #[arg(long)]
    rank: Option<u32>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Also write the timeline, as one HTML page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Also write a pickle for PyTorch's memory viewer, of the first process with a violation
    #[arg(long, value_name = "OUT")]
    snapshot: Option<PathBuf>,
}

/// The process that the snapshot is of.
struct ProcessSnapshot {
    snapshot: Snapshot,
    symbols: RecordedSymbols,
    label: String,
    started_unix_ms: u64,
    /// The least is chosen.
    order: (bool, Option<u32>),
}

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        outputs::check(self.html.as_deref(), self.snapshot.as_deref())?;
        let outputs: Vec<&Path> = self
            .html
            .iter()
            .chain(&self.snapshot)
            .map(|it| &**it)
            .collect();
        let (files, left_out) = inputs::files(&self.paths, self.rank, &outputs)?;
        let (mut processes, mut page, mut subject) =
            (Vec::new(), Page::default(), None::<ProcessSnapshot>);
        for file in &files {
            let mut views = Views {
                timeline: self.html.as_ref().map(|_| Default::default()),
                snapshot: self.snapshot.as_ref().map(|_| Default::default()),
            };
            let replayed = open(file).and_then(|input| replay(input, self.overrides, &mut views));
            let (mut process, symbols) = replayed.map_err(|error| unreadable(file, &error))?;
            if self.rank.is_some() && self.rank != process.rank {
                continue;
            }
            process.file = file.display().to_string();
            if let Some(timeline) = views.timeline {
                page.add(&process, files.len() > 1, timeline, &symbols);
            }
            let candidate = views
                .snapshot
                .map(|snapshot| ProcessSnapshot::new(&process, snapshot, symbols));
            subject = subject
                .into_iter()
                .chain(candidate)
                .min_by_key(|subject| subject.order);
            processes.push(process);
        }
        if let (Some(rank), []) = (self.rank, processes.as_slice()) {
            return Err(format!("there is no trace of rank {rank}").into());
        }

        let selection = match (self.rank, self.paths.as_slice()) {
            (Some(_), _) => Selection::Rank,
            (None, [path]) if !path.is_dir() => Selection::File,
            (None, _) => Selection::All,
        };
        let run = Job::new(processes, left_out, selection);
        run.all_warnings().for_each(warn);
        if self.json {
            print(serde_json::to_string_pretty(&run)? + "\n")?;
        } else {
            print(Styled(&run, Palette::of(&io::stdout())))?;
        }
        if let Some(out) = &self.html {
            save(out, |file| file.write_all(page.render(&run).as_bytes()))?;
        }
        if let (Some(out), Some(subject)) = (&self.snapshot, subject) {
            subject.save(out)?;
        }
        Ok(if run.violations == 0 {
            Outcome::Clean
        } else {
            Outcome::Faulty
        })
    }
}

impl ProcessSnapshot {
    fn new(process: &Process, snapshot: Snapshot, symbols: RecordedSymbols) -> Self {
        let (label, started_unix_ms) = (process.label(), process.started_unix_ms);
        Self {
            snapshot,
            symbols,
            label,
            started_unix_ms,
            order: (process.count() == 0, process.rank),
        }
    }

    fn save(&self, out: &Path) -> Result<(), Error> {
        save(out, |file| {
            self.snapshot
                .write(file, &self.symbols, self.started_unix_ms)
        })?;
        let mut about = format!("the snapshot is of {}", self.label);
        for (place, device) in self.snapshot.devices() {
            if place.device.map(Place::device) != Some(place) {
                about += &format!("; its device {device} is {place}");
            }
        }
        if self.snapshot.is_partial {
            about += &format!("; its history is the last {MOST_EVENTS} allocations and frees");
        }
        remark(about);
        Ok(())
    }
}
