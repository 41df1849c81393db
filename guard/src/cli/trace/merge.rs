//! The reports of many processes, as one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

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
    /// Whether any of them may hold a trace, as an archive may.
    pub may_be_traces: bool,
}

impl<R> Job<R> {
    /// The run's own warnings, and then each trace's.
    pub fn all_warnings(&self) -> impl Iterator<Item = String> {
        let of_traces = self.processes.iter().flat_map(|process| {
            process
                .warnings
                .iter()
                .map(|warning| format!("{}: {warning}", process.file))
        });
        self.warnings.iter().cloned().chain(of_traces)
    }
}

impl Job {
    pub fn new(mut processes: Vec<Process>, left_out: LeftOut, selection: Selection) -> Self {
        let is_all_read = !left_out.may_be_traces;
        let mut warnings = left_out.warnings;
        processes.sort_by_key(|process| {
            (
                process.rank.is_none(),
                process.rank,
                process.started_unix_ms,
            )
        });
        let ranks: BTreeSet<u32> = processes
            .iter()
            .filter_map(|process| process.rank)
            .collect();
        if processes
            .iter()
            .filter(|process| process.rank.is_some())
            .count()
            > ranks.len()
        {
            warnings.push(
                "several traces have the same rank, so they may be from more than one run"
                    .to_owned(),
            );
        }
        let stated = processes.iter().filter_map(|process| process.ranks).max();
        let implied = ranks.last().map_or(0, |&last| u64::from(last) + 1);
        let expected = stated.map_or(implied, u64::from);
        let found = ranks
            .iter()
            .filter(|&&rank| u64::from(rank) < expected)
            .count();
        let lacks_ranks = selection != Selection::Rank && (found as u64) < expected;
        if lacks_ranks && selection == Selection::All {
            let (at_least, found) = (stated.map_or("at least ", |_| ""), name_ranks(&ranks));
            warnings.push(format!(
                "the job had {at_least}{expected} ranks, and there are traces only of {found}"
            ));
        }
        let is_covered = |process: &Process| process.complete && process.has_judged();
        Self {
            version: JSON_VERSION,
            violations: processes.iter().map(Process::count).sum(),
            complete: is_all_read && !lacks_ranks && processes.iter().all(is_covered),
            warnings,
            processes,
        }
    }

    /// The first of each set of violations that are the same mistake, and who had it.
    pub fn distinct_violations(&self) -> Vec<(&Violation, String)> {
        self.grouped(|process| {
            process
                .violations()
                .map(|violation| (violation.key(), violation))
                .collect()
        })
    }

    /// Each text that the live guards left and a replay cannot make again, and who left it.
    pub fn recorded(&self) -> Vec<(&String, String)> {
        self.grouped(|process| {
            process
                .after_limit
                .iter()
                .chain(&process.out_of_memory)
                .map(|text| (text, text))
                .collect()
        })
    }

    /// The first item for each key, in order, and the processes that have that key.
    fn grouped<'a, K: Eq + std::hash::Hash, T>(
        &'a self,
        items: impl Fn(&'a Process) -> Vec<(K, T)>,
    ) -> Vec<(T, String)> {
        let mut known = FxHashMap::default();
        let mut groups = Vec::<(T, BTreeMap<usize, &Process>)>::new();
        for (number, process) in self.processes.iter().enumerate() {
            for (key, item) in items(process) {
                let index = *known.entry(key).or_insert(groups.len());
                if index == groups.len() {
                    groups.push((item, BTreeMap::new()));
                }
                groups[index].1.insert(number, process);
            }
        }
        groups
            .into_iter()
            .map(|(item, who)| (item, name(&who.into_values().collect::<Vec<_>>())))
            .collect()
    }

    /// The outcome in a few words.
    pub fn verdict(&self) -> String {
        let failed: Vec<&Process> = self
            .processes
            .iter()
            .filter(|process| process.count() > 0)
            .collect();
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
    let ranks: BTreeSet<u32> = processes
        .iter()
        .filter_map(|process| process.rank)
        .collect();
    if processes.len() > 1 && ranks.len() == processes.len() {
        return name_ranks(&ranks);
    }
    let named = processes
        .iter()
        .take(MOST_NAMED)
        .map(|process| process.label());
    let others = processes
        .len()
        .checked_sub(MOST_NAMED)
        .filter(|&others| others > 0);
    named
        .chain(others.map(|others| format!("{others} more")))
        .collect::<Vec<_>>()
        .join("; ")
}

/// `rank 2`, `ranks 0-5 and 7`.
fn name_ranks(ranks: &BTreeSet<u32>) -> String {
    let ranks: Vec<u32> = ranks.iter().copied().collect();
    let spans = ranks
        .chunk_by(|a, b| b - a == 1)
        .flat_map(|span| match span {
            [first, _, .., last] => vec![format!("{first}-{last}")],
            few => few.iter().map(u32::to_string).collect(),
        });
    format!(
        "{} {}",
        if ranks.len() == 1 { "rank" } else { "ranks" },
        list(spans)
    )
}

/// One process reads as it did live. Of several, what they share is said once.
impl Display for Styled<'_, Job> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(run, palette) = *self;
        let from = |who: &str| palette.paint(Emphasis::Gutter, format_args!("{who}:"));
        let mut parts = Vec::new();
        if let [process] = run.processes.as_slice() {
            parts.extend(
                process
                    .reports
                    .iter()
                    .map(|report| Styled(report, palette).to_string()),
            );
        } else {
            let violations = run.distinct_violations().into_iter();
            parts.extend(
                violations.map(|(violation, who)| {
                    format!("{}\n{}", from(&who), Styled(violation, palette))
                }),
            );
            let totals = run.grouped(|process| {
                let text = |report| Styled(&Totals(report), Palette::Plain).to_string();
                process
                    .reports
                    .iter()
                    .map(|report| (text(report), report))
                    .collect()
            });
            parts.extend(totals.iter().map(|(report, who)| {
                format!("{}\n{}", from(who), Styled(&Totals(report), palette))
            }));
        }
        parts.extend(
            run.recorded()
                .iter()
                .map(|(text, who)| format!("{}\n{text}", from(&format!("as recorded by {who}")))),
        );
        let is_told = matches!(run.processes.as_slice(), [only] if only.rank.is_none() && only.dropped == 0 && only.reports.len() == parts.len());
        if !is_told || parts.len() != 1 {
            let emphasis = if run.violations == 0 {
                Emphasis::Strong
            } else {
                Emphasis::Error
            };
            let who = match run.processes.as_slice() {
                [only] => format!(" in {}", only.label()),
                _ => String::new(),
            };
            parts.push(format!(
                "{} {}{who}",
                palette.paint(emphasis, "gpu-guard:"),
                run.verdict()
            ));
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
        assert_eq!(
            name_ranks(&[0, 1, 2, 3, 7, u32::MAX].into()),
            "ranks 0-3, 7 and 4294967295"
        );
    }
}
