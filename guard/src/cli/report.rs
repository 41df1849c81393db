//! `gpu-guard report`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use super::{Error, Outcome, print, remark};
use crate::report::text::{Painted, Palette};
use crate::trace::format::{EXTENSION, Header};
use crate::trace::merge::{Run, Selection};
use crate::trace::page::Page;
use crate::trace::process::Process;
use crate::trace::reader::{self, Reader};
use crate::trace::replay::{Overrides, Symbols, Views, replay};
use crate::trace::snapshot::{MOST_EVENTS, Snapshot};
use crate::{Place, Rule, Size, Spike};

/// Judges the traces that GPU_GUARD_TRACE=DIR recorded, merged over ranks
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Traces, or folders of them; `-` is stdin
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,

    /// Judge under this rule instead: strict or no_growth
    #[arg(long)]
    rule: Option<Rule>,

    /// Judge after this many warm-up steps instead
    #[arg(long, value_name = "STEPS")]
    warmup: Option<u64>,

    /// Judge with this threshold instead, such as "256 KiB"
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    threshold: Option<Size>,

    /// Judge with this headroom for spikes instead: a size, or off
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    spike: Option<Spike>,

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
struct Subject {
    snapshot: Snapshot,
    symbols: Symbols,
    label: String,
    started_unix_ms: u64,
    /// The least is chosen.
    order: (bool, Option<u32>),
}

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        [&self.html, &self.snapshot]
            .into_iter()
            .flatten()
            .try_for_each(|out| refuse_to_replace_a_trace(&resolve(out)))?;
        if let (Some(html), Some(snapshot)) = (&self.html, &self.snapshot)
            && is_same_file(html, snapshot)
        {
            return Err("--html and --snapshot name the same file".into());
        }
        let mut warnings = Vec::new();
        let files = self.files(&mut warnings)?;
        let Self {
            rule,
            warmup,
            threshold,
            spike,
            ..
        } = self;
        let overrides = Overrides {
            rule,
            warmup,
            threshold,
            spike,
        };

        let (mut processes, mut page, mut subject) = (Vec::new(), Page::default(), None::<Subject>);
        for file in &files {
            let mut views = Views {
                timeline: self.html.as_ref().map(|_| Default::default()),
                snapshot: self.snapshot.as_ref().map(|_| Default::default()),
            };
            let replayed = open(file).and_then(|input| replay(input, overrides, &mut views));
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
                .map(|snapshot| Subject::new(&process, snapshot, symbols));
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
            (None, _) => Selection::Job,
        };
        let run = Run::new(processes, warnings, selection);
        run.all_warnings()
            .for_each(|warning| remark(format_args!("warning: {warning}")));
        if self.json {
            print(serde_json::to_string_pretty(&run)? + "\n")?;
        } else {
            print(Painted(&run, Palette::of(&io::stdout())))?;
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

    /// Each trace once. In a folder, files of other kinds are passed over.
    fn files(&self, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>, Error> {
        let mut files = Vec::new();
        for path in &self.paths {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let entries = fs::read_dir(path)
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut entries: Vec<PathBuf> = entries.map_err(|error| unreadable(path, &error))?;
            entries.retain(|file| {
                file.is_file()
                    && file
                        .extension()
                        .is_some_and(|it| it.eq_ignore_ascii_case(EXTENSION))
            });
            entries.sort();
            let mut found = false;
            for file in entries {
                let header = match header(&file) {
                    Err(error @ reader::Error::OtherKind(_)) => {
                        warnings.push(format!("{} is left out: {error}", file.display()));
                        continue;
                    }
                    header => header.map_err(|error| unreadable(&file, &error))?,
                };
                found = true;
                files.extend((self.rank.is_none() || self.rank == header.rank).then_some(file));
            }
            if !found {
                warnings
                    .iter()
                    .for_each(|warning| remark(format_args!("warning: {warning}")));
                return Err(holds_no_trace(path));
            }
        }
        let mut seen = std::collections::BTreeSet::new();
        files.retain(|file| seen.insert(fs::canonicalize(file).unwrap_or_else(|_| file.clone())));
        Ok(files)
    }
}

impl Subject {
    fn new(process: &Process, snapshot: Snapshot, symbols: Symbols) -> Self {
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

fn open(file: &Path) -> Result<Box<dyn BufRead>, reader::Error> {
    if file == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::with_capacity(
        1 << 16,
        File::open(file)?,
    )))
}

fn header(file: &Path) -> Result<Header, reader::Error> {
    Ok(Reader::open(open(file)?)?.1)
}

fn unreadable(path: &Path, cause: &dyn std::error::Error) -> Error {
    format!("cannot read {}: {cause}", path.display()).into()
}

fn holds_no_trace(folder: &Path) -> Error {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let remedy = if entries.any(|entry| entry.path().is_dir()) {
        format!(
            "to read the folders in it, name them, as in {}",
            folder.join("*").display()
        )
    } else {
        let folder = folder.display();
        format!(
            "run a program that has gpu-guard's `enabled` feature with GPU_GUARD_TRACE={folder}"
        )
    };
    format!(
        "{} holds no trace (*.{EXTENSION}); {remedy}",
        folder.display()
    )
    .into()
}

/// `report --html traces/*.jsonl` makes the first trace the output.
fn refuse_to_replace_a_trace(out: &Path) -> Result<(), Error> {
    if out.is_file() && matches!(header(out), Ok(_) | Err(reader::Error::Version(_))) {
        return Err(format!(
            "{} is a trace, and would be overwritten; name another output",
            out.display()
        )
        .into());
    }
    Ok(())
}

/// Where a write to `path` would land, whether or not the file and its folders exist yet.
fn resolve(path: &Path) -> PathBuf {
    /// As many as Linux follows.
    const MOST_LINKS: u32 = 40;

    fn walk(at: &mut PathBuf, path: &Path, links: &mut u32) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = at.pop(),
                part => at.push(part),
            }
            if *links < MOST_LINKS
                && let Ok(target) = at.read_link()
            {
                *links += 1;
                at.pop();
                walk(at, &target, links);
            }
        }
    }

    let mut at = std::env::current_dir().unwrap_or_default();
    walk(&mut at, path, &mut 0);
    at
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let (a, b) = (resolve(a), resolve(b));
    #[cfg(unix)]
    if let (Ok(a), Ok(b)) = (a.metadata(), b.metadata()) {
        use std::os::unix::fs::MetadataExt;
        return (a.dev(), a.ino()) == (b.dev(), b.ino());
    }
    a == b
}

fn save(
    out: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), Error> {
    let folder = out.parent().map_or(Ok(()), fs::create_dir_all);
    let saved = folder
        .and_then(|()| File::create(out))
        .map(BufWriter::new)
        .and_then(|mut file| {
            write(&mut file)?;
            file.flush()
        });
    saved.map_err(|error| format!("cannot write {}: {error}", out.display()).into())
}
