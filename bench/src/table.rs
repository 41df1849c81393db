//! How a section's figures are printed.

use std::fmt;

use crate::protocol::{Absent, Outcome};
use crate::series::Series;

#[derive(Clone, Copy)]
pub enum Unit {
    Nanoseconds,
    Ratio,
    Bytes,
}

pub struct Row {
    label: String,
    figure: Outcome<Series>,
    unit: Unit,
    target: Option<f64>,
}

#[derive(Default)]
pub struct Table {
    notes: Vec<String>,
    rows: Vec<Row>,
}

impl Table {
    pub fn note(&mut self, note: Option<&str>) {
        self.notes.extend(note.map(str::to_owned));
    }

    pub fn row(&mut self, label: &str, figure: Outcome<Series>, unit: Unit) -> &mut Row {
        let label = label.to_owned();
        self.rows.push_mut(Row {
            label,
            figure,
            unit,
            target: None,
        })
    }

    pub fn has_failure(&self) -> bool {
        self.rows
            .iter()
            .any(|row| matches!(row.figure, Err(Absent::Failed(_))))
    }
}

impl Row {
    pub fn at_most(&mut self, target: f64) {
        self.target = Some(target);
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Nanoseconds if value.abs() >= 1e6 => format!("{:.3} ms", value / 1e6),
            Self::Nanoseconds if value.abs() >= 1e3 => format!("{:.2} µs", value / 1e3),
            Self::Nanoseconds => format!("{value:.1} ns"),
            Self::Ratio => format!("{value:.3}×"),
            Self::Bytes => format!("{:.0} KiB", value / 1024.0),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "  {note}"))?;
        self.rows
            .iter()
            .try_for_each(|row| writeln!(f, "{}", row.to_string().trim_end()))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {:<52}", self.label)?;
        let series = match &self.figure {
            Ok(series) => series,
            Err(absent) => return write!(f, "{}", absent.to_string().replace('\n', "\n      ")),
        };
        let ([low, median, high], show) = (series.quartiles(), |value| self.unit.show(value));
        let spread = match series.0.len() {
            1 => String::new(),
            _ => format!("[{}, {}]", show(low), show(high)),
        };
        write!(f, "{:>10}  {spread:<24}", show(median))?;
        let Some(target) = self.target else {
            return Ok(());
        };
        let verdict = if median <= target { "met" } else { "MISSED" };
        write!(f, "at most {}: {verdict}", show(target))
    }
}
