//! The files that `report` writes, and what they must not replace.

use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use crate::cli::inputs::header;
use crate::cli::output::Error;
use crate::cli::trace::reader;

pub(crate) fn check(outputs: &[&Path]) -> Result<(), Error> {
    for out in outputs.iter().map(|out| resolve(out)) {
        // `report --html traces/*.jsonl` makes the first trace the output.
        if out.is_file() && matches!(header(&out), Ok(_) | Err(reader::Error::Version(_))) {
            let out = out.display();
            return Err(
                format!("{out} is a trace, and would be overwritten; name another output").into(),
            );
        }
    }
    for (index, out) in outputs.iter().enumerate() {
        if outputs[..index].iter().any(|it| is_same_file(it, out)) {
            return Err(format!("two outputs name the same file, {}", out.display()).into());
        }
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

pub(super) fn save(out: &Path, bytes: &[u8]) -> Result<(), Error> {
    let saved = match out.metadata() {
        // A pipe or a device cannot be replaced.
        Ok(found) if !found.is_file() => fs::write(out, bytes),
        found => replace(&resolve(out), bytes, found.ok().map(|it| it.permissions())),
    };
    saved.map_err(|error| format!("cannot write {}: {error}", out.display()).into())
}

/// Gives a file all of these bytes, or else leaves it as it was.
fn replace(file: &Path, bytes: &[u8], permissions: Option<fs::Permissions>) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    // Unlike a temporary file, the draft has the permissions of any new file.
    let mut draft = tempfile::Builder::new().make_in(folder, |it| fs::File::create_new(it))?;
    let written = draft.as_file_mut();
    permissions.map_or(Ok(()), |it| written.set_permissions(it))?;
    written.write_all(bytes)?;
    written.sync_all()?;
    Ok(draft.persist(file).map(drop)?)
}
