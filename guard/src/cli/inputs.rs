//! Finds and opens the traces that were asked for.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::bounded::Unpacked;
use super::output::{Error, warn};
use crate::cli::trace::merge::LeftOut;
use crate::cli::trace::reader::{self, Reader};
use crate::report::text::plural;
use crate::trace::format::{EXTENSION, FORMAT, Header};

const BUFFER: usize = 1 << 16;

/// Of the files that are passed over, this many are named, those that may be traces first.
const MOST_NAMED: usize = 20;

/// A file in a folder that is not read.
struct Passed {
    cause: String,
    may_be_a_trace: bool,
}

/// Each trace once, and what the folders hold besides. A trace is known by its content, whatever its
/// name and however deep it lies. `outputs` are the command's own files, which need no warning.
pub(super) fn files(
    paths: &[PathBuf],
    rank: Option<u32>,
    outputs: &[&Path],
) -> Result<(Vec<PathBuf>, LeftOut), Error> {
    let outputs: Vec<_> = outputs.iter().map(|file| real(file)).collect();
    let (mut files, mut passed) = (Vec::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let mut has_trace = false;
        for entry in walk(path) {
            let (file, found) = match entry {
                Ok(file) => (file.clone(), examine(&file)?),
                Err(error) => {
                    let file = error.path().unwrap_or(path).to_owned();
                    let cause = error.io_error().map(ToString::to_string);
                    (file, other(&cause.unwrap_or(error.to_string()), true))
                }
            };
            match found {
                Ok(header) => {
                    has_trace = true;
                    files.extend((rank.is_none() || rank == header.rank).then_some(file));
                }
                Err(_) if outputs.contains(&real(&file)) => {}
                Err(why) => passed.push((file, why)),
            }
        }
        if !has_trace {
            left_out(passed).warnings.iter().for_each(warn);
            let folder = path.display();
            return Err(format!(
                "{folder} holds no trace; run a program that has gpu-guard's `enabled` feature with \
                 GPU_GUARD_TRACE={folder}"
            )
            .into());
        }
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert(real(file)));
    Ok((files, left_out(passed)))
}

fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// The files below a folder. Links are followed, and each folder is entered once however many lead to it.
fn walk(folder: &Path) -> Vec<walkdir::Result<PathBuf>> {
    let (mut roots, mut entered, mut files) =
        (vec![folder.to_owned()], BTreeSet::new(), Vec::new());
    while let Some(root) = roots.pop() {
        let is_new = |it: &DirEntry| !it.file_type().is_dir() || entered.insert(real(it.path()));
        for entry in WalkDir::new(root)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_new)
        {
            match entry {
                Ok(entry) if !entry.path().is_dir() => files.push(Ok(entry.into_path())),
                Ok(link) if link.depth() > 0 && link.path_is_symlink() => {
                    roots.push(real(link.path()))
                }
                Ok(_) => {}
                Err(error) => files.push(Err(error)),
            }
        }
    }
    files
}

fn other(cause: &dyn std::fmt::Display, may_be_a_trace: bool) -> Result<Header, Passed> {
    Err(Passed {
        cause: cause.to_string(),
        may_be_a_trace,
    })
}

/// A trace's header, or why the file is passed over. A trace that is damaged, or too new, is an error.
fn examine(file: &Path) -> Result<Result<Header, Passed>, Error> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so = name.to_ascii_lowercase().contains(EXTENSION);
    match file.metadata() {
        Ok(found) if found.is_file() => {}
        Ok(_) => return Ok(other(&"it is not a regular file", is_named_so)),
        Err(error) => return Ok(other(&error, true)),
    }
    Ok(match header(file) {
        Ok(found) if is_packed_copy(file, &found) => {
            other(&"the same trace lies beside it, unpacked", false)
        }
        Ok(found) => Ok(found),
        Err(error @ reader::Error::OtherKind(_)) => {
            let names_it = || open(file).is_ok_and(|mut input| names_the_format(&mut input));
            other(&error, is_named_so || names_it())
        }
        Err(error @ (reader::Error::Encoded(_) | reader::Error::Gzip(_))) => other(&error, true),
        Err(error @ reader::Error::Io(_)) if !is_named_so => other(&error, true),
        Err(error) => return Err(unreadable(file, &error)),
    })
}

/// `gzip --keep` leaves both, and one run must not count twice.
fn is_packed_copy(file: &Path, found: &Header) -> bool {
    let plain = file.with_extension("");
    file.extension().is_some_and(|it| it == "gz")
        && plain.is_file()
        && header(&plain).is_ok_and(|it| it == *found)
}

/// Whether a trace's header is near the start, as it also is in an archive or a log. This consumes nothing.
pub(super) fn names_the_format(input: &mut impl BufRead) -> bool {
    let start = input.fill_buf().unwrap_or_default();
    String::from_utf8_lossy(start).contains(&format!("\"{FORMAT}\""))
}

fn left_out(mut passed: Vec<(PathBuf, Passed)>) -> LeftOut {
    passed.sort_by_key(|(_, why)| !why.may_be_a_trace);
    let named = passed.iter().take(MOST_NAMED);
    let named = named.map(|(file, why)| format!("{} is left out: {}", file.display(), why.cause));
    let more = passed.len().saturating_sub(MOST_NAMED) as u64;
    let more = (more > 0).then(|| format!("also left out: {}", plural(more, "further file")));
    LeftOut {
        warnings: named.chain(more).collect(),
        possible_traces: passed.iter().filter(|it| it.1.may_be_a_trace).count(),
    }
}

/// A file's content, unpacked if it is gzipped. `-` is stdin.
pub(super) fn open(file: &Path) -> Result<Box<dyn BufRead>, reader::Error> {
    let mut input: Box<dyn BufRead> = match file == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::with_capacity(BUFFER, File::open(file)?)),
    };
    if input.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        input = Box::new(BufReader::with_capacity(BUFFER, Unpacked::new(input)));
        input.fill_buf().map_err(reader::Error::Gzip)?;
    }
    Ok(input)
}

pub(super) fn header(file: &Path) -> Result<Header, reader::Error> {
    Ok(Reader::open(open(file)?)?.1)
}

pub(super) fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    format!("cannot read {}: {cause}", path.display()).into()
}
