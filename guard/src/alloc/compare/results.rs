//! What a run recorded, and how two runs differ.

use std::collections::HashSet;
use std::fmt;
use std::panic::Location;

use super::number::{Number, Recordable};
use crate::alloc::Error;
use crate::sources::allocators;

/// How far a value may be from that of the run without caching: `absolute + relative × |value|`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// No difference at all.
    pub const EXACT: Self = Self::new(0.0, 0.0);

    /// Both parts must be finite and not negative.
    pub const fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative }
    }

    pub(super) fn check(self) -> Result<(), Error> {
        let is_bad = |part: &f64| !(*part >= 0.0 && part.is_finite());
        let bad = [self.absolute, self.relative].into_iter().find(is_bad);
        let reason = "it must be finite and not negative";
        bad.map_or(Ok(()), |part| {
            Err(Error::invalid("tolerance", part, reason))
        })
    }

    fn admits(self, off: Number, on: Number) -> bool {
        let (distance, off, on) = (off.distance(on), off.float(), on.float());
        if off.is_finite() {
            distance <= self.absolute + self.relative * off.abs()
        } else {
            off == on || (off.is_nan() && on.is_nan())
        }
    }
}

/// The values that one run of [`compare_caching`](super::compare_caching) records, in order.
#[derive(Debug)]
pub struct Results(Vec<Record>);

#[derive(Debug)]
struct Record {
    name: String,
    site: &'static Location<'static>,
    values: Vec<Number>,
}

impl Results {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// Records `values` under `name`. A name can be used again, say once a step.
    ///
    /// They are integers of up to 64 bits, or anything that is `Into<f64>`.
    #[track_caller]
    pub fn record<T: Recordable<Kind>, Kind>(&mut self, name: &str, values: &[T]) {
        let site = Location::caller();
        allocators::unseen(|| {
            self.0.push(Record {
                name: name.to_owned(),
                site,
                values: values.iter().map(|&value| value.number()).collect(),
            });
        });
    }

    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|record| record.values.len() as u64).sum()
    }

    /// The first name under which there are values, and all are NaN.
    pub(super) fn only_nan(&self) -> Option<&str> {
        let has_number = |record: &&Record| record.values.iter().any(|v| !v.float().is_nan());
        let sound: HashSet<&str> = self.0.iter().filter(has_number).map(|r| &*r.name).collect();
        let filled = self.0.iter().filter(|record| !record.values.is_empty());
        filled.map(|r| &*r.name).find(|name| !sound.contains(name))
    }

    /// `self` is the run without caching.
    pub(super) fn first_difference(&self, on: &Self, tolerance: Tolerance) -> Option<Difference> {
        let longer = if on.0.len() > self.0.len() { on } else { self };
        longer.0.iter().enumerate().find_map(|(position, record)| {
            let (index, detail) = detail(self.0.get(position), on.0.get(position), tolerance)?;
            let earlier = &longer.0[..position];
            Some(Difference {
                name: record.name.clone(),
                occurrence: 1 + earlier.iter().filter(|r| r.name == record.name).count(),
                index,
                site: record.site,
                detail,
            })
        })
    }
}

/// How two records differ, if they do: the first element that does, and the report's lines.
fn detail(
    off: Option<&Record>,
    on: Option<&Record>,
    tolerance: Tolerance,
) -> Option<(Option<usize>, String)> {
    let (off, on) = match (off, on) {
        (Some(a), Some(b)) if a.name == b.name && a.values.len() == b.values.len() => {
            (&a.values, &b.values)
        }
        _ => {
            let shape = |it: &Record| format!("`{}` with {} values", it.name, it.values.len());
            let [off, on] = [off, on].map(|it| it.map_or("nothing".into(), shape));
            let line = format!("   = it recorded {off} with caching off, and {on} with it on\n");
            return Some((None, line));
        }
    };
    let len = off.len();
    let mut differing = (0..len).filter(|&index| !tolerance.admits(off[index], on[index]));
    let (index, count) = (differing.next()?, 1 + differing.count());
    let (off, on) = (off[index], on[index]);
    let mut lines =
        format!("   = element {index} is {off} with caching off, and {on} with it on\n");
    lines += &format!("   = {count} of its {len} values differ\n");
    if on.float().is_nan() {
        lines += "   = note: recycled buffers were filled with NaN\n";
    }
    Some((Some(index), lines))
}

/// The first place where two runs differ. `Display` prints the report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The name that the values were recorded under.
    pub name: String,
    /// Which record of that name, from 1.
    pub occurrence: usize,
    /// The first element that differs, or `None` if the runs recorded different names or lengths.
    pub index: Option<usize>,
    /// The call that recorded it.
    pub site: &'static Location<'static>,
    detail: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, occurrence) = (&self.name, self.occurrence);
        let (site, detail) = (self.site, &self.detail);
        write!(
            f,
            "gpu-guard: caching changes `{name}` (record {occurrence} of that name)\n  --> {site}\n\
             {detail}   = help: look for a buffer from `alloc` that is read before it is written, and use \
             `alloc_zeros`;\n           if the computation is not deterministic, seed it or widen \
             the tolerance"
        )
    }
}
