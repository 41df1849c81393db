//! What was live at a peak, by site.

use std::fmt::{self, Formatter};

use super::{plural, site_names};
use crate::model::{Frame, Size, Usage};

/// A site's part in a peak.
pub(crate) struct PeakShare {
    pub bytes: Size,
    pub blocks: u64,
    pub name: String,
}

impl PeakShare {
    /// Each is given as its bytes, its blocks and the frames that name it.
    pub fn all<'a>(sites: impl Iterator<Item = (Size, u64, Vec<&'a Frame>)>) -> Vec<Self> {
        let (bytes, blocks, frames): (Vec<_>, Vec<_>, Vec<_>) = sites.collect();
        let shares = bytes.into_iter().zip(blocks).zip(site_names(&frames));
        let shares = shares.map(|((bytes, blocks), name)| Self {
            bytes,
            blocks,
            name,
        });
        shares.filter(|it| it.bytes > Size::ZERO).collect()
    }

    /// The sites that held anything at a run's own peak.
    pub fn of(usage: &Usage) -> Vec<Self> {
        let sites = usage.sites.iter();
        Self::all(sites.map(|it| (it.at_peak, it.blocks_at_peak, it.frames.iter().collect())))
    }
}

/// A line for each of the first few, and one for all the others, so that the lines add up.
pub(super) fn peak_table(
    f: &mut Formatter<'_>,
    shares: &[PeakShare],
    most_lines: usize,
) -> fmt::Result {
    let total: Size = shares.iter().map(|it| it.bytes).sum();
    let mut line = |bytes: Size, what: String| {
        let percent = 100.0 * bytes.get() as f64 / total.get() as f64;
        writeln!(f, "{bytes:>13} {percent:3.0}%  {what}")
    };
    let (shown, rest) = match shares.len() > most_lines {
        true => shares.split_at(most_lines - 1),
        false => (shares, &[][..]),
    };
    for share in shown {
        let blocks = plural(share.blocks, "block");
        line(share.bytes, format!("{} ({blocks})", share.name))?;
    }
    match rest.len() as u64 {
        0 => Ok(()),
        count => line(
            rest.iter().map(|it| it.bytes).sum(),
            plural(count, "further site"),
        ),
    }
}
