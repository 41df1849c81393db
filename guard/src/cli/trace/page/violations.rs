//! The page's list of violations: each mistake once, with how often it happened in all processes.

use std::cmp::Reverse;
use std::fmt::Display;

use rustc_hash::FxHashMap;

use crate::cli::trace::merge::Job;
use crate::report::text::site_names;
use crate::report::{Site, Violation, ViolationKey};

pub(super) struct Entry<'a> {
    /// `None` for a text that the live guard left, which has no statistics.
    pub key: Option<ViolationKey>,
    pub who: String,
    pub headline: String,
    pub location: String,
    pub count: Option<u64>,
    pub steps: String,
    pub text: &'a dyn Display,
}

pub(super) fn largest_first(run: &Job) -> Vec<Entry<'_>> {
    let mut alike = FxHashMap::<_, Vec<&Violation>>::default();
    for violation in run.processes.iter().flat_map(|it| it.violations()) {
        alike.entry(violation.key()).or_default().push(violation);
    }
    let mut distinct = run.distinct_violations();
    distinct.sort_by_key(|(violation, _)| Reverse((violation.bytes, violation.count)));
    let sites = distinct
        .iter()
        .map(|(it, _)| it.sites.first().map_or(Vec::new(), Site::naming_frames));
    let locations = site_names(&sites.collect::<Vec<_>>());
    let located = distinct.into_iter().zip(locations);
    let judged = located.map(|((violation, who), location)| {
        let all = || alike[&violation.key()].iter();
        let since = |it: &Violation| it.leak.map_or(it.step, |leak| leak.since_step);
        let first = all().fold(u64::MAX, |first, it| first.min(since(it)));
        let last = all().fold(first, |last, it| last.max(it.last_step));
        Entry {
            key: Some(violation.key()),
            who,
            headline: format!("{} (`{}`)", violation.message, violation.guard),
            location,
            count: Some(all().map(|it| it.count).sum()),
            steps: match first == last {
                true => format!("step {first}"),
                false => format!("steps {first} to {last}"),
            },
            text: violation,
        }
    });
    let recorded = run.recorded().into_iter().map(|(text, who)| {
        let headline = text.lines().next().unwrap_or_default();
        Entry {
            key: None,
            who,
            headline: headline.trim_start_matches("gpu-guard: ").to_owned(),
            location: String::new(),
            count: None,
            steps: String::new(),
            text,
        }
    });
    judged.chain(recorded).collect()
}
