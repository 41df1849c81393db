//! One rule's scores on every family.

use std::fmt;

use gpu_guard_tests::families::Family;
use gpu_guard_tests::families::trace::View;

use crate::score::{Rule, Score};

pub struct Table {
    title: String,
    rows: Vec<(Family, Score)>,
}

impl Table {
    pub fn measure(families: Vec<Family>, rule: Rule, view: View, steps: u64, seeds: u64) -> Self {
        let row = |family: Family| {
            let runs: Vec<_> = (0..seeds).map(|seed| family.run(steps, seed)).collect();
            (family, Score::measure(&runs, rule, view))
        };
        let seen = match view {
            View::Blocks => "blocks",
            View::Totals => "totals",
        };
        Self {
            title: format!("{}, {seen}, {steps} steps", rule.name()),
            rows: families.into_iter().map(row).collect(),
        }
    }

    pub fn healthy(&self) -> Score {
        self.total(false)
    }

    pub fn healthy_but(&self, name: &str) -> Score {
        let rows = self.rows.iter();
        let rows = rows.filter(|(family, _)| !family.leaks && family.name != name);
        rows.map(|&(_, score)| score).sum()
    }

    pub fn leaking(&self) -> Score {
        self.total(true)
    }

    fn total(&self, leaks: bool) -> Score {
        let rows = self.rows.iter().filter(|(family, _)| family.leaks == leaks);
        rows.map(|&(_, score)| score).sum()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{:32}  runs   alarm  blamed  warning  mid-run",
            self.title
        )?;
        let families = self
            .rows
            .iter()
            .map(|(family, score)| (family.name, *score));
        let totals = [
            ("ALL HEALTHY", self.healthy()),
            ("ALL LEAKING", self.leaking()),
        ];
        for (name, score) in families.chain(totals).filter(|(_, score)| score.runs > 0) {
            let (alarms, blamed, warnings) = (score.alarms(), score.blamed(), score.warnings());
            let (runs, mid_run) = (score.runs, score.warned_in_mid_run());
            writeln!(
                out,
                "{name:32}{runs:6}{alarms:7.1}%{blamed:7.1}%{warnings:8.1}%{mid_run:8.1}%"
            )?;
        }
        Ok(())
    }
}
