//! Stacks as text.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use super::{list, plural, printable};
use crate::model::{Frame, Size};

const MOST_FRAMES: usize = 16;

/// How many sites a list shows.
pub(crate) const MOST_SITES: usize = 5;

/// The line that stands for the sites of these sizes, which a list leaves out.
pub(crate) fn further_sites(sizes: impl ExactSizeIterator<Item = Size>) -> Option<String> {
    let sites = plural(sizes.len() as u64, "further site");
    (sizes.len() > 0).then(|| format!("   and {} at {sites}", sizes.sum::<Size>()))
}

/// The user's frames, or every frame if there are none or `RUST_BACKTRACE=full`.
pub(crate) fn backtrace(f: &mut impl fmt::Write, frames: &[Frame]) -> fmt::Result {
    let full = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value == "full");
    let any_users = frames.iter().any(Frame::is_users);
    let mut shown: Vec<&Frame> = Vec::new();
    let mut folded: Vec<(&str, u64)> = Vec::new();
    for frame in frames {
        let library = frame.library.as_deref().unwrap_or("your code");
        // An offset in a library that the user has not built tells nothing.
        let is_offset = frame.function.contains("+0x") && library != Frame::UNKNOWN_CODE;
        let is_telling =
            frame.is_users() || (!any_users && !["std", "python"].contains(&library) && !is_offset);
        if full || (is_telling && shown.len() < MOST_FRAMES) {
            shown.push(frame);
        } else if let Some((_, count)) = folded.iter_mut().find(|(name, _)| *name == library) {
            *count += 1;
        } else {
            folded.push((library, 1));
        }
    }
    let lengths = shown.iter().map(|frame| frame.function.len());
    let width = lengths.filter(|&len| len <= 48).max().unwrap_or(0);
    for (index, frame) in shown.iter().enumerate() {
        let name = printable(&frame.function);
        match frame.file {
            Some(_) => writeln!(f, "{index:4}: {name:width$}   {frame}")?,
            None => writeln!(f, "{index:4}: {name}")?,
        }
    }
    let Some((&(library, count), others)) = folded.split_first() else {
        return Ok(());
    };
    let first = format!("{} in {library}", plural(count, "frame"));
    let others = others
        .iter()
        .map(|(library, count)| format!("{count} in {library}"));
    let counts = printable(list([first].into_iter().chain(others)));
    writeln!(f, "      ({counts} folded; RUST_BACKTRACE=full shows them)")
}

/// `file:line`, relative to the working directory, or the function where there is no file.
impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(file) = &self.file else {
            return f.write_str(&printable(&self.function));
        };
        f.write_str(&printable(relative(file).display()))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

fn relative(file: &Path) -> &Path {
    let here = std::env::current_dir().ok();
    let here = here.filter(|here| here.parent().is_some());
    here.and_then(|it| file.strip_prefix(it).ok())
        .unwrap_or(file)
}
