//! The reports of many processes, as one.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::num::NonZeroUsize;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::process::Process;
use crate::report::text::{Emphasis, Palette, Styled, Totals, list, plural};
use crate::report::{Report, Violation};

/// Of the JSON that `report` prints, not of the traces.
pub(crate) const JSON_VERSION: u32 = 1;

/// All the traces that were asked for. This is the form that `--json` prints.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "R: Deserialize<'de> + Default"))]
pub(crate) struct Job<R = Report> {
    #[serde(skip_deserializing)]
    version: u32,
    #[serde(skip_deserializing)]
    pub violations: u64,
    /// Whether the verdict covers all that was asked for.
    #[serde(skip_deserializing)]
    pub complete: bool,
    /// Why it does not.
    #[serde(skip)]
    pub gap: Option<String>,
    /// How many files that may hold a trace were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<NonZeroUsize>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub processes: Vec<Process<R>>,
}

/// What the traces were asked for as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    /// A folder or several files, which are meant to be all of a job's.
    All,
    /// One file. Its job's other ranks are missing, but that needs no warning.
    File,
    /// One rank, whatever the others did.
    Rank,
}

/// The files of a folder that were passed over.
#[derive(Debug, Default)]
pub(crate) struct LeftOut {
    pub warnings: Vec<String>,
    /// How many of them may hold a trace, as an archive may.
    pub possible_traces: usize,
}

impl<R> Job<R> {
    /// Says that a trace may have been left out, if so.
    pub fn unread(&self) -> Option<String> {
        let files = plural(self.left_out?.get() as u64, "file");
        Some(format!("{files} that may hold a trace could not be read"))
    }

    /// The run's own warnings, and then each trace's.
    pub fn all_warnings(&self) -> impl Iterator<Item = String> {
        let of_traces = self.processes.iter().flat_map(|process| {
            let warnings = process.warnings.iter();
            warnings.map(|warning| format!("{}: {warning}", process.file))
        });
        self.warnings.iter().cloned().chain(of_traces)
    }
}

impl Job {
    pub fn new(mut processes: Vec<Process>, left_out: LeftOut, selection: Selection) -> Self {
        let mut warnings = left_out.warnings;
        processes.sort_by_key(|it| (it.rank.is_none(), it.rank, it.started_unix_ms));
        let ranks: BTreeSet<u32> = processes.iter().filter_map(|it| it.rank).collect();
        if processes.iter().filter_map(|it| it.rank).count() > ranks.len() {
            let warning =
                "several traces have the same rank, so they may be from more than one run";
            warnings.push(warning.to_owned());
        }
        let stated = processes.iter().filter_map(|process| process.ranks).max();
        let implied = ranks.last().map_or(0, |&last| u64::from(last) + 1);
        let expected = stated.map_or(implied, u64::from);
        let found = ranks.iter().filter(|&&rank| u64::from(rank) < expected);
        let lacks_ranks = selection != Selection::Rank && (found.count() as u64) < expected;
        let missing_ranks = lacks_ranks.then(|| {
            let (at_least, found) = (stated.map_or("at least ", |_| ""), name_ranks(&ranks));
            format!("the job had {at_least}{expected} ranks, and there are traces only of {found}")
        });
        warnings.extend(
            missing_ranks
                .clone()
                .filter(|_| selection == Selection::All),
        );
        let mut job = Self {
            version: JSON_VERSION,
            violations: processes.iter().map(Process::count).sum(),
            complete: false,
            gap: None,
            left_out: NonZeroUsize::new(left_out.possible_traces),
            warnings,
            processes,
        };
        let of_a_process = job.processes.iter().find_map(Process::gap);
        job.gap = job.unread().or(missing_ranks).or(of_a_process);
        job.complete = job.gap.is_none();
        job
    }

    pub fn reports(&self) -> impl Iterator<Item = (&Process, &Report)> {
        let processes = self.processes.iter();
        processes.flat_map(|process| process.reports.iter().map(move |it| (process, it)))
    }

    /// The first of each set of violations that are the same mistake, and who had it.
    pub fn distinct_violations(&self) -> Vec<(&Violation, String)> {
        self.grouped(Process::violations, Violation::key)
    }

    /// Each text that the live guards left and a replay cannot make again, and who left it.
    pub fn recorded(&self) -> Vec<(&String, String)> {
        self.grouped(|it| it.after_limit.iter().chain(&it.out_of_memory), |it| it)
    }

    /// The first item for each key, in order, and the processes that have that key.
    fn grouped<'a, T, I: Iterator<Item = &'a T>, K: Eq + std::hash::Hash>(
        &'a self,
        items: impl Fn(&'a Process) -> I,
        key: impl Fn(&'a T) -> K,
    ) -> Vec<(&'a T, String)> {
        let (mut groups, mut known) = (Vec::new(), FxHashMap::default());
        for process in &self.processes {
            for item in items(process) {
                let index = *known.entry(key(item)).or_insert(groups.len());
                match groups.get_mut(index) {
                    None => groups.push((item, vec![process])),
                    Some((_, who)) if std::ptr::eq(who[who.len() - 1], process) => {}
                    Some((_, who)) => who.push(process),
                }
            }
        }
        groups.iter().map(|(it, who)| (*it, name(who))).collect()
    }

    /// The outcome in a few words.
    pub fn verdict(&self) -> String {
        let failed: Vec<_> = self.processes.iter().filter(|it| it.count() > 0).collect();
        let (count, all) = (plural(self.violations, "violation"), self.processes.len());
        match (failed.len(), all) {
            (0, _) if !self.processes.iter().any(Process::has_judged) => {
                "no step was judged".to_owned()
            }
            (0, 1) => "no violations".to_owned(),
            (0, _) => format!("no violations in {all} processes"),
            (_, 1) => count,
            (some, _) => format!("{count} in {some} of {all} processes: {}", name(&failed)),
        }
    }
}

fn name(processes: &[&Process]) -> String {
    const MOST_NAMED: usize = 4;
    let ranks: BTreeSet<u32> = processes.iter().filter_map(|it| it.rank).collect();
    if processes.len() > 1 && ranks.len() == processes.len() {
        return name_ranks(&ranks);
    }
    let (named, others) = processes.split_at(processes.len().min(MOST_NAMED));
    let mut names: Vec<_> = named.iter().map(|process| process.label()).collect();
    names.extend((!others.is_empty()).then(|| format!("{} more", others.len())));
    names.join("; ")
}

/// `rank 2`, `ranks 0-5 and 7`.
fn name_ranks(ranks: &BTreeSet<u32>) -> String {
    let ranks: Vec<u32> = ranks.iter().copied().collect();
    let spans = ranks.chunk_by(|a, b| b - a == 1);
    let spans = spans.flat_map(|span| match span {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        few => few.iter().map(u32::to_string).collect(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", list(spans))
}

/// One process reads as it did live. Of several, what they share is said once.
impl Display for Styled<'_, Job> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(run, palette) = *self;
        let from = |who: &str, text: &dyn Display| {
            let who = palette.paint(Emphasis::Gutter, format_args!("{who}:"));
            format!("{who}\n{text}")
        };
        let (mut parts, mut only) = (Vec::new(), None);
        if let [process] = run.processes.as_slice() {
            only = Some(process);
            parts.extend(
                process
                    .reports
                    .iter()
                    .map(|it| Styled(it, palette).to_string()),
            );
        } else {
            for (violation, who) in run.distinct_violations() {
                parts.push(from(&who, &Styled(violation, palette)));
            }
            let totals = |report| Styled(&Totals(report), Palette::Plain).to_string();
            for (report, who) in run.grouped(|it| it.reports.iter(), totals) {
                parts.push(from(&who, &Styled(&Totals(report), palette)));
            }
        }
        for (text, who) in run.recorded() {
            parts.push(from(&format!("as recorded by {who}"), text));
        }
        let is_plain = |it: &Process| it.rank.is_none() && it.dropped == 0 && it.reports.len() == 1;
        if !only.is_some_and(is_plain) || parts.len() != 1 {
            let who = only.map_or(String::new(), |it| format!(" in {}", it.label()));
            let label = palette.label(run.violations > 0);
            parts.push(format!("{label} {}{who}", run.verdict()));
        }
        writeln!(f, "{}", parts.join("\n\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_in_a_row_are_a_span() {
        assert_eq!(name_ranks(&[2].into()), "rank 2");
        assert_eq!(name_ranks(&[0, 1, 3].into()), "ranks 0, 1 and 3");
        let ranks = [0, 1, 2, 3, 7, u32::MAX].into();
        assert_eq!(name_ranks(&ranks), "ranks 0-3, 7 and 4294967295");
    }
}
