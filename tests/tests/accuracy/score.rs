//! Has `gpu-guard report` judge some runs, and counts its verdicts.

use std::iter::Sum;

use gpu_guard_tests::families::Run;
use gpu_guard_tests::families::trace::{self, View};
use gpu_guard_tests::program;
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Rule {
    NoLeak,
    NoGrowth,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoLeak => "no_leak",
            Self::NoGrowth => "no_growth",
        }
    }

    fn default_threshold(self) -> u64 {
        match self {
            Self::NoLeak => 64 << 10,
            Self::NoGrowth => 1 << 20,
        }
    }
}

/// How many runs had each outcome. The methods give them in per cent.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub runs: u32,
    alarms: u32,
    blamed: u32,
    warnings: u32,
    warned_in_mid_run: u32,
}

impl Score {
    pub fn measure(runs: &[Run], rule: Rule, view: View) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("runs.jsonl");
        trace::write(&path, runs, view, rule.name(), rule.default_threshold()).unwrap();
        let json = program::report(&path, &["--json", "--rule", rule.name()]).json();
        let reports = list(&json["processes"][0]["reports"]);
        assert_eq!(
            reports.len(),
            runs.len(),
            "{}",
            json["processes"][0]["warnings"]
        );
        reports.iter().map(Self::of_report).sum()
    }

    fn of_report(report: &Value) -> Self {
        let violations = list(&report["violations"]);
        let sites = violations.iter().flat_map(|each| list(&each["sites"]));
        let lines: Vec<_> = sites.map(|site| &site["frames"][0]["line"]).collect();
        let notices = list(&report["notices"]);
        let has_notice = |kind: &str| notices.iter().any(|notice| notice["kind"] == kind);
        Self {
            runs: 1,
            alarms: u32::from(!violations.is_empty()),
            blamed: u32::from(!lines.is_empty() && lines.iter().all(|&line| line == 1)),
            warnings: u32::from(violations.is_empty() && has_notice("possible_leak")),
            warned_in_mid_run: u32::from(has_notice("growing")),
        }
    }

    /// The runs that had a violation.
    pub fn alarms(self) -> f64 {
        self.per_cent(self.alarms)
    }

    /// The runs whose violations named the family's own site, and no other.
    pub fn blamed(self) -> f64 {
        self.per_cent(self.blamed)
    }

    /// The runs that had no violation, but a notice of a possible leak.
    pub fn warnings(self) -> f64 {
        self.per_cent(self.warnings)
    }

    /// The runs that had a warning before their end.
    pub fn warned_in_mid_run(self) -> f64 {
        self.per_cent(self.warned_in_mid_run)
    }

    fn per_cent(self, count: u32) -> f64 {
        100.0 * f64::from(count) / f64::from(self.runs)
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |sum, score| Self {
            runs: sum.runs + score.runs,
            alarms: sum.alarms + score.alarms,
            blamed: sum.blamed + score.blamed,
            warnings: sum.warnings + score.warnings,
            warned_in_mid_run: sum.warned_in_mid_run + score.warned_in_mid_run,
        })
    }
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}
