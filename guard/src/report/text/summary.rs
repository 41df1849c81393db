//! A whole guard's report as text.

use std::fmt::{self, Display, Formatter};

use super::peak::{PeakShare, peak_table};
use super::violation::Brief;
use super::{Styled, annotation, coverage, plural, printable};
use crate::model::WarmUp;
use crate::report::Report;

/// A report that passes is to stay short.
const MOST_PEAK_LINES: usize = 4;

impl Display for Styled<'_, Report> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, palette) = *self;
        for violation in &report.violations {
            writeln!(f, "{}\n", Styled(violation, palette))?;
        }
        Styled(&Totals(report), palette).fmt(f)
    }
}

/// A report with only a line for each violation.
pub(crate) struct Totals<'a>(pub &'a Report);

impl Display for Styled<'_, Totals<'_>> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(&Totals(report), palette) = *self;
        let label = palette.label(!report.violations.is_empty());
        writeln!(f, "{label} {}", Counts(report))?;
        let note = |label, text: &str| annotation(2, label, text, palette);
        writeln!(f, "{}", note("warm-up", &report.warm_up.to_string()))?;
        for usage in report.usage.iter().filter(|it| !it.place.counts_objects()) {
            let (place, live, peak) = (usage.place, usage.live, usage.peak);
            let text = format!("{place}: {peak} at the peak, {live} at the end");
            writeln!(f, "{}", note("usage", &text))?;
            peak_table(f, &PeakShare::of(usage), MOST_PEAK_LINES)?;
        }
        for device in report.devices.iter().filter(|it| it.total.is_some()) {
            writeln!(
                f,
                "{}",
                note("process", &format!("in step {}, {device}", device.step))
            )?;
        }
        for allowed in &report.allowed {
            let count = plural(allowed.allocations, "allocation");
            let text = format!("{}: {count}, {}", allowed.reason, allowed.bytes);
            writeln!(f, "{}", note("allowed", &text))?;
        }
        for notice in &report.notices {
            writeln!(f, "{}", note("warning", &notice.message))?;
        }
        for advice in &report.advice {
            writeln!(f, "{}", note("advice", advice))?;
        }
        f.write_str(&coverage(&report.watched, report.threads, palette))
    }
}

/// A guard's totals, and a line for each violation.
pub(crate) struct Counts<'a>(pub &'a Report);

impl Display for Counts<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report) = self;
        let counts = report.violations.iter().map(|it| it.count);
        let total = plural(counts.fold(0, u64::saturating_add), "violation");
        let (name, steps) = (printable(&report.name), plural(report.steps, "step"));
        let (judged, rule) = (report.judged_steps, report.rule);
        write!(
            f,
            "`{name}`: {total} in {steps}, {judged} judged under `{rule}`"
        )?;
        let mut violations = report.violations.iter();
        violations.try_for_each(|violation| write!(f, "\n   {}", Brief(violation)))
    }
}

impl Display for WarmUp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = plural(self.allocations, "allocation");
        write!(f, "{}, {count}, {}", plural(self.steps, "step"), self.bytes)
    }
}
