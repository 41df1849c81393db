//! A comparison as text and as Markdown. Both show the same tables.

use std::fmt::{self, Display, Formatter};

use super::comparison::{Change, Comparison, PlaceChange, Presence, Verdict};
use super::tolerance::Statistic;
use crate::cli::output::shorten;
use crate::model::Size;
use crate::report::text::{Emphasis, Styled, annotation, list, plural};

/// These keep the Markdown within what a comment on a pull request may hold. The JSON has everything.
const MOST_PLACES: usize = 8;
const MOST_SITES: usize = 10;
const MOST_NOTES: usize = 10;
const LONGEST_NAME: usize = 200;
const LONGEST_SOURCE: usize = 80;

pub(super) struct Markdown<'a>(pub &'a Comparison);

/// Rows of cells, the headings first. The columns of `numbers` are set to the right.
struct Table {
    rows: Vec<Vec<String>>,
    numbers: std::ops::Range<usize>,
}

impl Statistic {
    fn name(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::Kept => "kept",
            Self::Allocations => "allocations a step",
        }
    }

    fn amount(self, amount: f64) -> String {
        match self {
            Self::Allocations if amount > 0.0 && amount < 0.005 => "<0.01".to_owned(),
            Self::Allocations => ((amount * 100.0).round() / 100.0).to_string(),
            _ => Size::bytes(amount as u64).to_string(),
        }
    }
}

impl Change {
    fn signed(&self) -> String {
        let amount = self.statistic.amount(self.rise().abs());
        match self.rise() {
            0.0 => "=".to_owned(),
            0.0.. => format!("+{amount}"),
            _ => format!("-{amount}"),
        }
    }
}

impl PlaceChange {
    fn title(&self, code: fn(&str) -> String) -> String {
        let rank = self.rank.map_or(String::new(), |it| format!(", rank {it}"));
        let outcome = match (self.regressed, self.has_changed()) {
            (true, _) => "regressed",
            (_, true) => "within the tolerance",
            _ => "unchanged",
        };
        let guard = code(&shorten(&self.guard, LONGEST_NAME));
        format!("{guard} on {}{rank}: {outcome}", self.place)
    }

    /// Its totals, and the sites that have changed if any have. `code` marks up a site's name and its line.
    fn tables(&self, code: fn(&str) -> String) -> impl Iterator<Item = Table> {
        [self.totals()].into_iter().chain(self.sites(code))
    }

    fn totals(&self) -> Table {
        let mut rows = vec![["", "old", "new", "change", ""].map(String::from).into()];
        for total in &self.statistics {
            let change @ Change {
                statistic,
                old,
                new,
            } = total.change;
            let percent = 100.0 * change.rise() / old;
            let percent = percent.is_normal().then(|| format!(" ({percent:+.1}%)"));
            let past = format!(
                "past the tolerance of {}",
                statistic.amount(total.tolerance)
            );
            let timing = format!(
                "{} is the timing of threads",
                statistic.amount(total.timing)
            );
            let remarks = [(total.regressed, past), (total.timing > 0.0, timing)];
            let remarks: Vec<_> = remarks
                .into_iter()
                .filter(|it| it.0)
                .map(|it| it.1)
                .collect();
            rows.push(vec![
                statistic.name().to_owned(),
                statistic.amount(old),
                statistic.amount(new),
                change.signed() + &percent.unwrap_or_default(),
                remarks.join("; "),
            ]);
        }
        let numbers = 1..4;
        Table { rows, numbers }
    }

    fn sites(&self, code: fn(&str) -> String) -> Option<Table> {
        let changed: Vec<_> = self.changed_sites().collect();
        changed.first()?;
        let (shown, rest) = changed.split_at(changed.len().min(MOST_SITES));
        let statistics = || self.statistics.iter().map(|total| total.change.statistic);
        let headings = statistics().map(Statistic::name).chain(["site", ""]);
        let mut rows = vec![headings.map(String::from).collect()];
        for site in shown {
            let presence = match site.presence {
                Presence::Both => "",
                Presence::New => " (new)",
                Presence::Gone => " (gone)",
            };
            let name = code(&shorten(&site.name, LONGEST_NAME)) + presence;
            let source = site.source.as_deref().unwrap_or_default().trim();
            let source = code(&shorten(source, LONGEST_SOURCE));
            let changes = site.statistics.iter().map(Change::signed);
            rows.push(changes.chain([name, source]).collect());
        }
        if !rest.is_empty() {
            let sums = statistics().enumerate().map(|(column, statistic)| {
                let old = rest.iter().map(|site| site.statistics[column].old).sum();
                let new = rest.iter().map(|site| site.statistics[column].new).sum();
                Change {
                    statistic,
                    old,
                    new,
                }
                .signed()
            });
            let name = plural(rest.len() as u64, "further site");
            rows.push(sums.chain([name, String::new()]).collect());
        }
        let numbers = 0..self.statistics.len();
        Some(Table { rows, numbers })
    }
}

impl Comparison {
    fn headline(&self) -> String {
        let has_regressed = |statistic: &Statistic| {
            let mut totals = self.places.iter().flat_map(|place| &place.statistics);
            totals.any(|total| total.regressed && total.change.statistic == *statistic)
        };
        match self.verdict {
            Verdict::Regressed if !self.places.iter().any(|it| it.regressed) => {
                "the new run has a violation".to_owned()
            }
            Verdict::Regressed => {
                let statistics = Statistic::ALL.into_iter().filter(has_regressed);
                format!(
                    "memory has regressed: {}",
                    list(statistics.map(Statistic::name))
                )
            }
            Verdict::Incomplete => "the comparison is incomplete".to_owned(),
            Verdict::Passed => "no regression".to_owned(),
        }
    }

    fn shown_places(&self) -> &[PlaceChange] {
        &self.places[..self.places.len().min(MOST_PLACES)]
    }

    /// Each with its label.
    fn remarks(&self) -> Vec<(&'static str, String)> {
        let mut remarks = Vec::new();
        let rest = &self.places[self.shown_places().len()..];
        if !rest.is_empty() {
            let regressed = rest.iter().filter(|it| it.regressed).count();
            let rest = plural(rest.len() as u64, "further place");
            let note = format!("`--json` also has {rest}, of which {regressed} regressed");
            remarks.push(("note", note));
        }
        for (label, all) in [
            ("violation", &self.violations),
            ("missing", &self.gaps),
            ("note", &self.notes),
        ] {
            let shown = all.iter().take(MOST_NOTES);
            remarks.extend(shown.map(|it| (label, shorten(it, 3 * LONGEST_NAME))));
            if let more @ 1.. = all.len().saturating_sub(MOST_NOTES) {
                remarks.push((label, format!("and {more} more, which `--json` has")));
            }
        }
        if self.verdict != Verdict::Passed {
            let help = match self.violations.is_empty() {
                true => {
                    "if this is intended, save a new baseline with `gpu-guard report --baseline`"
                }
                false => "`gpu-guard report` explains each violation of the new run",
            };
            remarks.push(("help", help.to_owned()));
        }
        remarks
    }
}

impl Display for Styled<'_, Comparison> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(comparison, palette) = *self;
        for place in comparison.shown_places() {
            let title = place.title(|name| format!("`{name}`"));
            writeln!(
                f,
                "{}",
                palette.paint(Emphasis::error_if(place.regressed), title)
            )?;
            for table in place.tables(str::to_owned) {
                table.text(f)?;
                writeln!(f)?;
            }
        }
        let label = palette.label(comparison.verdict != Verdict::Passed);
        writeln!(f, "{label} {}", comparison.headline())?;
        let mut remarks = comparison.remarks().into_iter();
        remarks
            .try_for_each(|(label, text)| writeln!(f, "{}", annotation(2, label, &text, palette)))
    }
}

impl Display for Markdown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "### gpu-guard: {}", self.0.headline())?;
        for place in self.0.shown_places() {
            writeln!(f, "\n#### {}", prose(&place.title(code)))?;
            for table in place.tables(code) {
                writeln!(f)?;
                table.markdown(f)?;
            }
        }
        for (index, (label, text)) in self.0.remarks().into_iter().enumerate() {
            let gap = if index == 0 { "\n" } else { "" };
            writeln!(f, "{gap}- **{label}:** {}", prose(&text))?;
        }
        Ok(())
    }
}

/// Text as a code span, which nothing in it can end.
fn code(text: &str) -> String {
    match text {
        "" => String::new(),
        _ => format!("`{}`", text.replace('`', "'")),
    }
}

/// A sentence whose parts in backticks become code, and in whose other parts nothing is markup.
fn prose(text: &str) -> String {
    let mut out = String::new();
    for (index, part) in text.split('`').enumerate() {
        if index % 2 == 1 {
            out += &code(part);
            continue;
        }
        for c in part.chars() {
            if "\\*_[]<>&~@#$".contains(c) {
                out.push('\\');
            }
            out.push(c);
        }
    }
    out
}

impl Table {
    fn text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for row in &self.rows {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let widths = self.rows.iter().map(|row| row[column].chars().count());
                let width = widths.max().unwrap_or_default();
                match self.numbers.contains(&column) {
                    true => format!("   {cell:>width$}"),
                    false => format!("   {cell:width$}"),
                }
            });
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    fn markdown(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, row) in self.rows.iter().enumerate() {
            let cells: Vec<_> = row.iter().map(|cell| cell.replace('|', "\\|")).collect();
            writeln!(f, "| {} |", cells.join(" | "))?;
            if index == 0 {
                let rule = |column| match self.numbers.contains(&column) {
                    true => "--:|",
                    false => "---|",
                };
                writeln!(f, "|{}", (0..row.len()).map(rule).collect::<String>())?;
            }
        }
        Ok(())
    }
}
