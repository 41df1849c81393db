//! Reports as text, laid out like the compiler's errors.

mod frames;
mod keeper;
pub(crate) mod peak;
mod site_names;
mod style;
mod summary;
pub(crate) mod time;
mod violation;

use std::fmt::{self, Display, Formatter};

#[cfg_attr(not(feature = "enabled"), allow(unused_imports))]
pub(crate) use {frames::*, site_names::*, style::*, summary::*, violation::Brief};

use super::{Report, Violation};
use crate::model::{Check, Layer, Reach, Source};

/// A report or violation with a choice of colour.
pub(crate) struct Styled<'a, T: ?Sized>(pub &'a T, pub Palette);

impl Display for Violation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Styled(self, Palette::Plain).fmt(f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Styled(self, Palette::Plain).fmt(f)
    }
}

/// The last two lines of a report.
fn coverage(watched: &[Source], threads: Reach, palette: Palette) -> String {
    let sources = match watched {
        [] => "nothing".to_owned(),
        _ => printable(list(watched)),
    };
    let [first, second] = ["watched:", "threads:"].map(|it| palette.strong(it));
    format!("{first} {sources}\n{second} {threads}")
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver { cupti } => write!(f, "CUDA driver (CUPTI {cupti})"),
            Self::Counters => f.write_str("the counters of the CUDA driver's pool"),
            Self::Allocators => f.write_str("gpu-guard's allocators"),
            Self::Heap => f.write_str("the heap (blocks of 4 KiB or more)"),
            Self::Keepers => f.write_str("its smaller blocks"),
            Self::Trackers { names } => {
                let plural = if names.len() == 1 { "" } else { "s" };
                write!(f, "the tracker{plural} `{}`", names.join("`, `"))
            }
            Self::Gauge { name } => write!(f, "the gauge `{name}`"),
            Self::Remainders { judged, unseen, .. } => {
                let name = |layer: &Layer| match layer {
                    Layer::SmallBlocks => "small blocks",
                    Layer::Malloc => "C's malloc",
                    Layer::PoolReserve => "the pool's reserve",
                    _ => "the rest of the device",
                };
                write!(
                    f,
                    "totals ({})",
                    Vec::from_iter(judged.iter().map(name)).join(", ")
                )?;
                unseen.iter().try_for_each(|layer| {
                    let why = match layer {
                        Layer::Malloc => "it is not glibc's",
                        _ => "NVML cannot tell this process",
                    };
                    write!(f, "; not {}, since {why}", name(layer))
                })
            }
        }
    }
}

impl Display for Reach {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Current => "the step's own, and adopted workers",
            Self::Unguarded => "the step's own, and all that are in no other guard's step",
            Self::All => "all",
        })
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allocation => "allocation",
            Self::Growth => "growth",
            Self::Spike => "spike",
            Self::Peak => "peak",
            Self::Leak => "leak",
        })
    }
}
