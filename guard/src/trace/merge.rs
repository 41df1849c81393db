//! The reports of many guards and processes, as one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::format::Header;
use crate::report::text::{Ink, Painted, Palette, Totals, list, plural};
use crate::report::verdicts::identity;
use crate::{Report, Rule, Violation};

/// Notices, and texts that a process recorded, are kept up to this many of each kind.
const MOST_TEXTS: usize = 100;

/// What violations share if they are the same mistake: guard, check, site and kind of place. The
/// device is left out, since each rank has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fault(u64);

impl Fault {
    pub fn of(violation: &Violation) -> Self {
        let Violation {
            guard,
            check,
            place,
            sites,
            ..
        } = violation;
        let site = sites.first().map(|site| identity(&site.frames));
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((
            guard,
            check,
            place.memory,
            place.layer,
            site,
        )))
    }
}

/// What came of one trace. This is the form that `--json` prints.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Process {
    pub file: String,
    pub program: String,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    #[serde(skip)]
    pub ranks: Option<u32>,
    #[serde(skip)]
    pub started_unix_ms: u64,
    /// Whether the trace holds the whole run.
    pub complete: bool,
    pub warnings: Vec<String>,
    /// One for each guard's name and rule: a loop that ran again and again is summed.
    pub reports: Vec<Report>,
    /// The text of the violations that the live guard found after the trace was full.
    pub after_limit: Vec<String>,
    pub out_of_memory: Vec<String>,
    #[serde(skip)]
    by_name: FxHashMap<(String, Rule), usize>,
}

impl Process {
    pub fn new(header: Header) -> Self {
        let Header {
            program,
            host,
            pid,
            rank,
            ranks,
            started_unix_ms,
            ..
        } = header;
        Self {
            program,
            host,
            pid,
            rank,
            ranks,
            started_unix_ms,
            ..Self::default()
        }
    }

    pub fn add(&mut self, mut report: Report) {
        report.warm_up.demands = Vec::new();
        let index = *self
            .by_name
            .entry((report.name.clone(), report.rule))
            .or_insert(self.reports.len());
        match self.reports.get_mut(index) {
            Some(sum) => fold(sum, report),
            None => self.reports.push(report),
        }
    }

    pub fn add_recorded(&mut self, text: String) {
        self.after_limit
            .extend((self.after_limit.len() < MOST_TEXTS).then_some(text));
    }

    pub fn add_out_of_memory(&mut self, text: String) {
        self.out_of_memory
            .extend((self.out_of_memory.len() < MOST_TEXTS).then_some(text));
    }

    pub fn violations(&self) -> impl Iterator<Item = &Violation> {
        self.reports.iter().flat_map(|report| &report.violations)
    }

    /// Every time that a check failed.
    pub fn count(&self) -> u64 {
        self.violations()
            .map(|violation| violation.count)
            .sum::<u64>()
            + self.after_limit.len() as u64
    }

    pub fn label(&self) -> String {
        let Self {
            program, pid, host, ..
        } = self;
        let process = format!("{program}, process {pid} on {host}");
        self.rank
            .map_or(process.clone(), |rank| format!("rank {rank} ({process})"))
    }
}

/// Adds a later run of a guard to the earlier ones. The first run's warm-up stands for all.
fn fold(sum: &mut Report, run: Report) {
    fn join<T>(
        into: &mut Vec<T>,
        items: Vec<T>,
        same: impl Fn(&T, &T) -> bool,
        add: impl Fn(&mut T, T),
    ) {
        for item in items {
            match into.iter_mut().find(|known| same(known, &item)) {
                Some(known) => add(known, item),
                None => into.push(item),
            }
        }
    }

    sum.steps += run.steps;
    sum.judged_steps += run.judged_steps;
    sum.threads = sum.threads.max(run.threads);
    let same = |a: &Violation, b: &Violation| a.place == b.place && Fault::of(a) == Fault::of(b);
    join(&mut sum.violations, run.violations, same, |known, more| {
        known.count += more.count;
        known.last_step = known.last_step.max(more.last_step);
    });
    join(
        &mut sum.allowed,
        run.allowed,
        |a, b| a.reason == b.reason,
        |known, more| {
            known.allocations += more.allocations;
            known.bytes += more.bytes;
        },
    );
    join(
        &mut sum.usage,
        run.usage,
        |a, b| a.place == b.place,
        |known, more| {
            (known.live, known.peak) = (more.live, known.peak.max(more.peak));
        },
    );
    join(&mut sum.notices, run.notices, PartialEq::eq, |_, _| {});
    sum.notices.truncate(MOST_TEXTS);
    join(&mut sum.advice, run.advice, PartialEq::eq, |_, _| {});
    join(&mut sum.watched, run.watched, PartialEq::eq, |_, _| {});
}

/// All the traces that were asked for. This is the form that `--json` prints.
#[derive(Debug, Serialize)]
pub(crate) struct Run {
    /// Of this JSON, not of the traces.
    version: u32,
    pub violations: u64,
    pub warnings: Vec<String>,
    pub processes: Vec<Process>,
}

impl Run {
    /// `is_whole` says that the traces are meant to be all of a job's.
    pub fn new(mut processes: Vec<Process>, mut warnings: Vec<String>, is_whole: bool) -> Self {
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
        let expected = processes
            .iter()
            .filter_map(|process| process.ranks)
            .max()
            .unwrap_or(0);
        if is_whole && ranks.range(..expected).count() < expected as usize {
            let found = name_ranks(&ranks);
            warnings.push(format!(
                "the job had {expected} ranks, and there are traces only of {found}"
            ));
        }
        Self {
            version: 1,
            violations: processes.iter().map(Process::count).sum(),
            warnings,
            processes,
        }
    }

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

    /// Each fault once: its first violation, and who had it.
    pub fn faults(&self) -> Vec<(&Violation, String)> {
        self.grouped(|process| {
            process
                .violations()
                .map(|violation| (Fault::of(violation), violation))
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
        let mut reports = self.processes.iter().flat_map(|process| &process.reports);
        match (failed.len(), all) {
            (0, _) if reports.all(|report| report.judged_steps == 0) => {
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
impl Display for Painted<'_, Run> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(run, palette) = *self;
        let from = |who: &str| palette.paint(Ink::Gutter, format_args!("{who}:"));
        let mut parts = Vec::new();
        if let [process] = run.processes.as_slice() {
            parts.extend(
                process
                    .reports
                    .iter()
                    .map(|report| Painted(report, palette).to_string()),
            );
        } else {
            let faults = run.faults().into_iter();
            parts.extend(faults.map(|(violation, who)| {
                format!("{}\n{}", from(&who), Painted(violation, palette))
            }));
            let totals = run.grouped(|process| {
                let text = |report| Painted(&Totals(report), Palette::Plain).to_string();
                process
                    .reports
                    .iter()
                    .map(|report| (text(report), report))
                    .collect()
            });
            parts.extend(totals.iter().map(|(report, who)| {
                format!("{}\n{}", from(who), Painted(&Totals(report), palette))
            }));
        }
        parts.extend(
            run.recorded()
                .iter()
                .map(|(text, who)| format!("{}\n{text}", from(&format!("as recorded by {who}")))),
        );
        let is_told = matches!(run.processes.as_slice(), [only] if only.rank.is_none() && only.reports.len() == parts.len());
        if !is_told || parts.len() != 1 {
            let ink = if run.violations == 0 {
                Ink::Strong
            } else {
                Ink::Error
            };
            let who = match run.processes.as_slice() {
                [only] => format!(" in {}", only.label()),
                _ => String::new(),
            };
            parts.push(format!(
                "{} {}{who}",
                palette.paint(ink, "gpu-guard:"),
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
