//! What has changed between two runs, and whether that is past the tolerance.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};

use super::pairing::{self, Guard, Pair};
use super::run::{Run, Saved, SavedPlace};
use super::timing;
use super::tolerance::{Statistic, Tolerance};
use crate::cli::portable::name_and_line;
use crate::cli::trace::workers::line_name;
use crate::model::{Frame, Layer, SiteUsage, Usage};
use crate::report::text::{plural, site_names};

/// This is the form that `--json` prints.
#[derive(Default, Serialize)]
pub(super) struct Comparison {
    version: u32,
    pub verdict: Verdict,
    /// The first violation of each of the new run's guards.
    pub violations: Vec<String>,
    /// What the old run has and the new one lacks, so that a regression could have gone unseen.
    pub gaps: Vec<String>,
    pub notes: Vec<String>,
    /// Those that have regressed come first.
    pub places: Vec<PlaceChange>,
    /// The gaps and notes so far, so that none is given twice.
    #[serde(skip)]
    said: FxHashSet<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    #[default]
    Passed,
    /// A statistic has risen past its tolerance, or the new run has a violation.
    Regressed,
    /// Nothing that could be compared has regressed, but there are gaps.
    Incomplete,
}

/// One place of one guard.
#[derive(Serialize)]
pub(super) struct PlaceChange {
    pub guard: String,
    pub rank: Option<u32>,
    pub place: String,
    pub regressed: bool,
    /// Those that both runs have.
    #[serde(rename = "figures")]
    pub statistics: Vec<Total>,
    /// The likeliest cause first.
    pub sites: Vec<SiteChange>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Change {
    #[serde(rename = "figure")]
    pub statistic: Statistic,
    #[serde(serialize_with = "number")]
    pub old: f64,
    #[serde(serialize_with = "number")]
    pub new: f64,
}

#[derive(Serialize)]
pub(super) struct Total {
    #[serde(flatten)]
    pub change: Change,
    /// How far it may rise.
    #[serde(serialize_with = "number")]
    pub tolerance: f64,
    /// The part of its rise that is put down to the timing of threads, and does not count.
    #[serde(serialize_with = "number")]
    pub timing: f64,
    pub regressed: bool,
}

#[derive(Serialize)]
pub(super) struct SiteChange {
    pub name: String,
    pub presence: Presence,
    /// The same statistics as its place has.
    #[serde(rename = "figures")]
    pub statistics: Vec<Change>,
    /// As the new run has them, unless the site is gone.
    pub frames: Vec<Frame>,
    pub source: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Presence {
    Both,
    New,
    Gone,
}

/// Bytes are whole numbers, and readers of JSON expect them to look it.
fn number<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    match number.fract() == 0.0 {
        true => out.serialize_u64(*number as u64),
        false => out.serialize_f64(*number),
    }
}

impl Change {
    pub fn rise(&self) -> f64 {
        self.new - self.old
    }
}

impl Comparison {
    /// With `allows_violations`, those of the new run are only noted.
    pub fn new(old: &Run, new: &Run, tolerances: &[Tolerance], allows_violations: bool) -> Self {
        let mut all = Self {
            version: 1,
            ..Self::default()
        };
        for (side, run) in [("old", old), ("new", new)] {
            run.all_warnings()
                .for_each(|it| all.note(format!("in the {side} run, {it}")));
            if run.processes.iter().all(|it| it.reports.is_empty()) {
                all.gap(format!("the {side} run has no guard"));
            }
        }
        all.add_gaps_in_traces(old, new);
        for violation in violations(new) {
            match allows_violations {
                true => all.note(format!("in the new run, {violation}")),
                false => all.violations.push(violation),
            }
        }
        for pair in pairing::guards(old, new) {
            let label = |guard: Guard| match guard.rank {
                Some(rank) => format!("`{}` of rank {rank}", guard.saved.report.name),
                None => format!("`{}`", guard.saved.report.name),
            };
            match pair {
                (Some(old), Some(new)) => all.add_guard(old.saved, new, tolerances),
                (Some(old), None) => all.gap(format!("the new run lacks {}", label(old))),
                (None, Some(new)) => {
                    all.note(format!("{} is new, and has no baseline", label(new)))
                }
                (None, None) => {}
            }
        }
        all.places
            .sort_by_key(|it| Reverse((it.regressed, it.has_changed())));
        if all.places.iter().any(|it| it.regressed) || !all.violations.is_empty() {
            all.verdict = Verdict::Regressed;
        } else if !all.gaps.is_empty() {
            all.verdict = Verdict::Incomplete;
        }
        all
    }

    fn add_gaps_in_traces(&mut self, old: &Run, new: &Run) {
        if let Some(unread) = new.unread() {
            self.gap(format!("in the new run, {unread}"));
        }
        for process in new.processes.iter().filter(|it| !it.complete) {
            self.gap(format!("{} holds only part of its run", process.file));
        }
        // One of them would take the old guard for its own, and the other would have none.
        let before = pairing::processes_by_guard(old);
        for (name, count) in pairing::processes_by_guard(new) {
            if let Some(before) = before.get(name).filter(|&&it| it < count) {
                self.gap(format!(
                    "`{name}` ran in {count} processes, and in {before} in the old run; if the folder \
                     holds an earlier run too, empty it before recording"
                ));
            }
        }
    }

    fn note(&mut self, note: String) {
        self.notes
            .extend(self.said.insert(note.clone()).then_some(note));
    }

    fn gap(&mut self, gap: String) {
        self.gaps
            .extend(self.said.insert(gap.clone()).then_some(gap));
    }

    fn add_guard(&mut self, old: &Saved, new: Guard, tolerances: &[Tolerance]) {
        let Guard {
            rank,
            saved: new,
            process,
        } = new;
        let (name, old_name) = (&new.report.name, &old.report.name);
        if name_and_line(old_name).0 != name_and_line(name).0 {
            self.note(format!(
                "`{name}` is taken to be the old run's `{old_name}`"
            ));
        }
        let (steps, before) = (new.report.steps, old.report.steps);
        if steps != before {
            let ran = format!(
                "`{name}` ran {}, and {before} in the old run",
                plural(steps, "step")
            );
            match (steps < before, &new.violation, process.signal) {
                (true, Some(_), _) => {
                    self.gap(ran + "; it had a violation, so record it with `GPU_GUARD=warn`")
                }
                (true, _, Some(signal)) => self.gap(format!("{ran}; signal {signal} stopped it")),
                _ => self.note(ran),
            }
        }
        if new.report.steady_steps == 0 && old.report.steady_steps > 0 {
            self.gap(format!(
                "`{name}` did not get past its warm-up in the new run"
            ));
        }
        for (side, _) in [("old", old), ("new", new)]
            .iter()
            .filter(|it| !it.1.is_detailed)
        {
            self.note(format!(
                "the {side} report is from gpu-guard 0.1.0, which saved no sites and no allocations a \
                 step. Only the peak and what was live at the guard's end are compared; save the report \
                 again to compare it all"
            ));
        }
        let (saw, sees) = (&old.sources, &new.sources);
        for source in saw.difference(sees) {
            self.gap(format!(
                "`{name}` watched the {source} in the old run, and not in the new"
            ));
        }
        if sees.is_empty() && new.places.is_empty() && old.places.is_empty() {
            self.gap(format!("`{name}` had nothing to watch"));
        }
        for pair in pairing::places(old, new) {
            let place = match pair {
                (Some(_), None) if !saw.is_subset(sees) => continue,
                (None, Some(SavedPlace { name, .. })) if !sees.is_subset(saw) => {
                    self.note(format!(
                        "{name} has no baseline, since the old run watched less"
                    ));
                    continue;
                }
                (_, Some(place)) | (Some(place), _) => place,
                (None, None) => continue,
            };
            let scale = Scale::of(old, new, place.usage.place.layer);
            let statistics = scale.totals(pair, tolerances);
            let pair = (pair.0.map(|it| &it.usage), pair.1.map(|it| &it.usage));
            self.places.push(PlaceChange {
                guard: name.clone(),
                rank,
                place: place.name.clone(),
                regressed: statistics.iter().any(|it| it.regressed),
                sites: scale.sites(pair, &statistics),
                statistics,
            });
        }
    }
}

fn violations(run: &Run) -> Vec<String> {
    let mut found = Vec::new();
    for process in &run.processes {
        let rank = process
            .rank
            .map_or(String::new(), |it| format!(" of rank {it}"));
        for Saved {
            report, violation, ..
        } in &process.reports
        {
            found.extend(
                violation
                    .iter()
                    .map(|it| format!("`{}`{rank}: {it}", report.name)),
            );
        }
        if let count @ 1.. = process
            .dropped
            .saturating_add(process.after_limit.len() as u64)
        {
            found.push(format!(
                "{} records {}",
                process.file,
                plural(count, "violation")
            ));
        }
    }
    found
}

impl PlaceChange {
    pub fn has_changed(&self) -> bool {
        self.statistics.iter().any(|it| it.change.rise() != 0.0)
            || self.changed_sites().next().is_some()
    }

    pub fn changed_sites(&self) -> impl Iterator<Item = &SiteChange> {
        self.sites
            .iter()
            .filter(|site| site.statistics.iter().any(|it| it.rise() != 0.0))
    }
}

/// What two reports can be compared in.
struct Scale {
    /// Whether both are from after version 0.1.0.
    is_detailed: bool,
    /// The steps that each one's allocations are of, if both have any.
    steps: Option<[u64; 2]>,
}

impl Scale {
    fn of(old: &Saved, new: &Saved, layer: Layer) -> Self {
        let is_detailed = old.is_detailed && new.is_detailed;
        let is_total = matches!(layer, Layer::Counters | Layer::Gauge(_));
        let steps = [old, new].map(|it| it.report.steady_steps);
        let steps = (is_detailed && !is_total && !steps.contains(&0)).then_some(steps);
        Self { is_detailed, steps }
    }

    /// What one run lacks counts as zero.
    fn changes<T>(&self, (old, new): Pair<&T>, read: impl Fn(&T, Statistic) -> u64) -> Vec<Change> {
        let changes = Statistic::ALL.into_iter().filter_map(|statistic| {
            let steps = match statistic {
                Statistic::Allocations => self.steps?,
                _ => [1, 1],
            };
            let [old, new] = [(old, steps[0]), (new, steps[1])].map(|(side, steps)| {
                side.map_or(0, |it| read(it, statistic)) as f64 / steps as f64
            });
            Some(Change {
                statistic,
                old,
                new,
            })
        });
        changes.collect()
    }

    /// How much of a statistic's rise is at the lines whose changes are put down to timing.
    fn timing(&self, pair: Pair<&SavedPlace>, change: Change) -> f64 {
        let (Some(old), Some(new)) = pair else {
            return 0.0;
        };
        let lines = timing::lines(old, new, change.statistic);
        let is_of_lines =
            |it: &&SiteUsage| lines.contains(&*line_name(it.frames.first(), it.source.as_deref()));
        let changes = self.changes(pair, |place, statistic| {
            let sites = place.usage.sites.iter().filter(is_of_lines);
            sites
                .map(|it| statistic.of_site(it))
                .fold(0, u64::saturating_add)
        });
        let own = changes.iter().find(|it| it.statistic == change.statistic);
        own.map_or(0.0, |it| it.rise().min(change.rise()).max(0.0))
    }

    fn totals(&self, pair: Pair<&SavedPlace>, tolerances: &[Tolerance]) -> Vec<Total> {
        /// Means are not exact, and a rise of just the tolerance is to pass.
        const ROUNDING: f64 = 1e-6;
        let changes = self.changes(
            pair,
            |SavedPlace { usage, .. }, statistic| match statistic {
                Statistic::Peak => usage.peak.get(),
                Statistic::Kept if self.is_detailed => usage.kept.get(),
                Statistic::Kept => usage.live.get(),
                Statistic::Allocations => usage.allocations,
            },
        );
        let totals = changes.into_iter().map(|change| {
            let mut tolerance = change.statistic.allowance(change.old, tolerances);
            if change.statistic != Statistic::Allocations {
                tolerance = tolerance.floor();
            }
            let timing = self.timing(pair, change);
            let regressed = change.rise() - timing > tolerance + ROUNDING;
            Total {
                change,
                tolerance,
                timing,
                regressed,
            }
        });
        totals.collect()
    }

    fn sites(&self, (old, new): Pair<&Usage>, totals: &[Total]) -> Vec<SiteChange> {
        let [old, new] = [old, new].map(|usage| {
            let sites = usage.map(|it| &*it.sites);
            sites.filter(|_| self.is_detailed).unwrap_or_default()
        });
        let sites = pairing::sites(old, new).into_iter().filter_map(|pair| {
            let SiteUsage { frames, source, .. } = pair.1.or(pair.0)?;
            Some(SiteChange {
                name: String::new(),
                presence: match pair {
                    (None, _) => Presence::New,
                    (_, None) => Presence::Gone,
                    _ => Presence::Both,
                },
                statistics: self.changes(pair, |site, statistic| statistic.of_site(site)),
                frames: frames.clone(),
                source: source.clone(),
            })
        });
        let mut sites: Vec<_> = sites.collect();
        let frames: Vec<_> = sites.iter().map(|it| it.frames.iter().collect()).collect();
        for (name, site) in site_names(&frames).into_iter().zip(&mut sites) {
            site.name = name;
        }

        // A site's weight is its share in what has regressed, and after that how much it has changed.
        let weight = |site: &SiteChange| {
            let statistics = || site.statistics.iter().zip(totals);
            let regressed = statistics().filter(|(_, total)| total.regressed);
            let share = regressed.map(|(own, total)| own.rise() / total.change.rise());
            let size = |total: &Total| total.change.old.max(total.change.new).max(1.0);
            let change = statistics().map(|(own, total)| own.rise().abs() / size(total));
            (share.sum::<f64>(), change.sum::<f64>())
        };
        sites.sort_by(|a, b| {
            let (a, b) = (weight(a), weight(b));
            b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1))
        });
        sites
    }
}
