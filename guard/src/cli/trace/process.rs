//! What came of one trace: its guards' reports, summed by name.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::workers::WorkerLine;
use crate::model::{Allowed, Rule, SiteKey, SiteUsage, Size, Usage};
use crate::report::{Report, Violation};
use crate::trace::format::Header;

/// Notices, and texts that a process recorded, are kept up to this many of each kind.
const MOST_TEXTS: usize = 100;

/// What came of one trace. This is the form that `--json` prints.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Process<R = Report> {
    pub file: String,
    pub program: String,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    #[serde(skip)]
    pub ranks: Option<u32>,
    #[serde(skip)]
    pub started_unix_ms: u64,
    /// Whether the trace holds all of the run that the options would judge.
    pub complete: bool,
    /// The signal that ended the process, where it still wrote the end of its trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    pub warnings: Vec<String>,
    /// One for each guard's name and rule: a loop that ran again and again is summed.
    pub reports: Vec<R>,
    /// The text of the violations that the live guard found and a replay cannot: after the trace was
    /// full, or by a rule, check or place that is not known.
    pub after_limit: Vec<String>,
    /// How many more it found, whose text is not kept.
    pub dropped: u64,
    pub out_of_memory: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub worker_lines: Vec<WorkerLine>,
    #[serde(skip)]
    by_name: FxHashMap<(String, Rule), usize>,
}

impl Process {
    pub fn new(header: Header) -> Self {
        Self {
            program: header.program,
            host: header.host,
            pid: header.pid,
            rank: header.rank,
            ranks: header.ranks,
            started_unix_ms: header.started_unix_ms,
            ..Self::default()
        }
    }

    pub fn add(&mut self, mut report: Report) {
        report.warm_up.demands = Vec::new();
        let key = (report.name.clone(), report.rule);
        let index = *self.by_name.entry(key).or_insert(self.reports.len());
        match self.reports.get_mut(index) {
            Some(sum) => fold(sum, report),
            None => self.reports.push(report),
        }
    }

    pub fn add_recorded(&mut self, text: String) {
        if self.after_limit.len() < MOST_TEXTS {
            self.after_limit.push(text);
        } else {
            self.dropped += 1;
        }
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
        let judged: u64 = self.violations().map(|violation| violation.count).sum();
        judged + self.after_limit.len() as u64 + self.dropped
    }

    pub fn has_judged(&self) -> bool {
        self.reports.iter().any(|report| report.judged_steps > 0)
    }

    /// Why it would show no violation even if its run had one.
    pub fn gap(&self) -> Option<String> {
        let has_watched = |it: &Report| !it.watched.is_empty() || !it.usage.is_empty();
        let mut judged = self.reports.iter().filter(|it| it.judged_steps > 0);
        let gap = match self.complete {
            false => "holds only part of its run",
            true if !self.has_judged() => "has no step that was judged",
            true if !judged.any(has_watched) => "is of a run in which no memory was watched",
            true => return None,
        };
        Some(format!("{} {gap}", self.file))
    }

    pub fn label(&self) -> String {
        let process = format!("{}, process {} on {}", self.program, self.pid, self.host);
        match self.rank {
            Some(rank) => format!("rank {rank} ({process})"),
            None => process,
        }
    }
}

/// Adds a later run of a guard to the earlier ones. The first run's warm-up stands for all.
fn fold(sum: &mut Report, run: Report) {
    sum.steps += run.steps;
    sum.judged_steps += run.judged_steps;
    sum.steady_steps += run.steady_steps;
    sum.threads = sum.threads.max(run.threads);
    let key = |it: &Violation| (it.place, it.key());
    join(&mut sum.violations, run.violations, key, |known, more| {
        known.count += more.count;
        known.last_step = known.last_step.max(more.last_step);
    });
    let reason = |it: &Allowed| it.reason.clone();
    join(&mut sum.allowed, run.allowed, reason, |known, more| {
        known.allocations += more.allocations;
        known.bytes += more.bytes;
    });
    join(&mut sum.usage, run.usage, |it| it.place, fold_usage);
    join(
        &mut sum.devices,
        run.devices,
        |it| it.device,
        |known, later| *known = later,
    );
    join(&mut sum.notices, run.notices, Clone::clone, |_, _| {});
    sum.notices.truncate(MOST_TEXTS);
    join(&mut sum.advice, run.advice, Clone::clone, |_, _| {});
    join(&mut sum.watched, run.watched, Clone::clone, |_, _| {});
}

/// Adds each item to the first that has its key, or else appends it.
fn join<T, K: PartialEq>(into: &mut Vec<T>, items: Vec<T>, key: fn(&T) -> K, add: fn(&mut T, T)) {
    for item in items {
        let wanted = key(&item);
        match into.iter_mut().find(|known| key(known) == wanted) {
            Some(known) => add(known, item),
            None => into.push(item),
        }
    }
}

/// The peak is that of the run with the highest, and what is kept that of the run that kept most, each
/// with its own sites, so that they still add up.
fn fold_usage(sum: &mut Usage, mut run: Usage) {
    let mut lower = &mut run.sites;
    if run.peak > sum.peak {
        (sum.peak, sum.peak_step, lower) = (run.peak, run.peak_step, &mut sum.sites);
    }
    for site in lower {
        (site.at_peak, site.blocks_at_peak) = (Size::ZERO, 0);
    }
    let lower = match run.kept > sum.kept {
        true => &mut sum.sites,
        false => &mut run.sites,
    };
    lower.iter_mut().for_each(|site| site.kept = Size::ZERO);
    (sum.live, sum.kept) = (run.live, sum.kept.max(run.kept));
    sum.allocations += run.allocations;

    let key = |site: &SiteUsage| SiteKey::of(&site.frames);
    let known: FxHashMap<_, usize> = sum.sites.iter().map(key).zip(0..).collect();
    for site in run.sites {
        match known.get(&key(&site)) {
            Some(&index) => sum.sites[index].add(&site),
            None => sum.sites.push(site),
        }
    }
    sum.sites
        .retain(|site| site.at_peak + site.kept > Size::ZERO || site.allocations > 0);
    sum.sites.sort_by_key(SiteUsage::order);
}
