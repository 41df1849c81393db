//! Reads the line that a frame points at.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use crate::model::Frame;

const SOURCES: [&str; 9] = ["rs", "c", "cc", "cpp", "cxx", "cu", "h", "hpp", "cuh"];
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 400;

/// A shorter tail, such as `src/main.rs`, could be any project's.
const SHORTEST_TAIL: usize = 3;

/// The text of the frame's line. A program that was built elsewhere finds its files by the tail of
/// their path, under the working directory.
pub(super) fn read(frame: &Frame) -> Option<String> {
    let (file, index) = (frame.file.as_deref()?, frame.line?.checked_sub(1)?);
    (file.extension()).filter(|&extension| SOURCES.iter().any(|&it| extension == it))?;
    let mut parts = file.components();
    let tails = std::iter::from_fn(|| parts.next().map(|_| parts.as_path()));
    let tails = tails.take_while(|tail| tail.components().count() >= SHORTEST_TAIL);
    let found = [file].into_iter().chain(tails).find(|it| it.is_file())?;
    let reader = BufReader::new(File::open(found).ok()?.take(LARGEST_FILE));
    let bytes = reader.split(b'\n').nth(index as usize)?.ok()?;
    let line = String::from_utf8_lossy(&bytes);
    Some(line.trim_end().chars().take(LONGEST_LINE).collect())
}
