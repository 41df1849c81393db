//! The folder in which each process of a run keeps its latest report.

use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cli::output::warn;
pub(super) use crate::cli::trace::process::Process;
use crate::trace::format::Header;

/// The variable that names it.
pub(super) const FOLDER: &str = "GPU_GUARD_CHILD_REPORTS";

const EXTENSION: &str = "json";

/// Replaces this process's report at one stroke, since a kill can come at any time.
pub(super) fn write(header: &Header, process: &Process) -> io::Result<()> {
    let folder = PathBuf::from(env::var_os(FOLDER).ok_or(io::ErrorKind::NotFound)?);
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(&folder)?);
    serde_json::to_writer(&mut draft, process)?;
    draft.flush()?;
    let name = format!("{}-{}.{EXTENSION}", header.started_unix_ms, header.pid);
    Ok(draft.into_inner()?.persist(folder.join(name)).map(drop)?)
}

/// Oldest first.
pub(super) fn read(folder: &Path) -> Vec<Process> {
    let read = |file: PathBuf| {
        let opened = fs::File::open(file).map(BufReader::new);
        let process = opened.and_then(|it| Ok(serde_json::from_reader(it)?));
        let unreadable = |error: &_| warn(format!("cannot read a process's report: {error}"));
        process.inspect_err(unreadable).ok()
    };
    let is_report = |it: &PathBuf| it.extension().is_some_and(|it| it == EXTENSION);
    let reports = files(folder).into_iter().filter(is_report);
    reports.filter_map(read).collect()
}

/// What a folder holds, by name.
pub(super) fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.map(|it| it.path()));
    files.sort();
    files
}
