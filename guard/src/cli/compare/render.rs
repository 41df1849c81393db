//! A comparison as text and as Markdown. Both show the same tables.

use std::fmt::{self, Display, Formatter};

use super::comparison::{Change, Comparison, PlaceChange, Presence, Verdict};
use super::tolerance::Figure;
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

impl Figure {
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
        match self.rise() {
            0.0 => "=".to_owned(),
            rise => format!(
                "{}{}",
                if rise > 0.0 { '+' } else { '-' },
                self.figure.amount(rise.abs())
            ),
        }
    }
}

impl PlaceChange {
    fn title(&self, code: fn(&str) -> String) -> String {
        let rank = self
            .rank
            .map(|rank| format!(", rank {rank}"))
            .unwrap_or_default();
        let outcome = match (self.regressed, self.has_changed()) {
            (true, _) => "regressed",
            (_, true) => "within the tolerance",
            _ => "unchanged",
        };
        format!(
            "{} on {}{rank}: {outcome}",
            code(&shorten(&self.guard, LONGEST_NAME)),
            self.place
        )
    }

    fn totals(&self) -> Table {
        let rows = self.figures.iter().map(|total| {
            let change @ Change { figure, old, new } = total.change;
            let percent = 100.0 * change.rise() / old;
            let percent = percent.is_normal().then(|| format!(" ({percent:+.1}%)"));
            let tolerance = figure.amount(total.tolerance);
            let verdict = total
                .regressed
                .then(|| format!("past the tolerance of {tolerance}"));
            vec![
                figure.name().to_owned(),
                figure.amount(old),
                figure.amount(new),
                change.signed() + &percent.unwrap_or_default(),
                verdict.unwrap_or_default(),
            ]
        });
        let headings = ["", "old", "new", "change", ""].map(String::from).into();
        Table {
            rows: [headings].into_iter().chain(rows).collect(),
            numbers: 1..4,
        }
    }

    /// The sites that have changed, if any have. `code` marks up a site's name and its line.
    fn sites(&self, code: fn(&str) -> String) -> Option<Table> {
        let changed: Vec<_> = self.changed_sites().collect();
        changed.first()?;
        let (shown, rest) = changed.split_at(changed.len().min(MOST_SITES));
        let figures = || self.figures.iter().map(|total| total.change.figure);
        let headings = figures()
            .map(Figure::name)
            .chain(["site", ""])
            .map(String::from);
        let rows = shown.iter().map(|site| {
            let presence = match site.presence {
                Presence::Both => "",
                Presence::New => " (new)",
                Presence::Gone => " (gone)",
            };
            let name = code(&shorten(&site.name, LONGEST_NAME)) + presence;
            let source = site
                .source
                .as_deref()
                .map(|it| code(&shorten(it.trim(), LONGEST_SOURCE)));
            let changes = site.figures.iter().map(Change::signed);
            changes.chain([name, source.unwrap_or_default()]).collect()
        });
        let rest = (!rest.is_empty()).then(|| {
            let sums = figures().enumerate().map(|(column, figure)| {
                let changes = || rest.iter().map(|site| site.figures[column]);
                let (old, new) = (
                    changes().map(|it| it.old).sum(),
                    changes().map(|it| it.new).sum(),
                );
                Change { figure, old, new }.signed()
            });
            sums.chain([plural(rest.len() as u64, "further site"), String::new()])
                .collect()
        });
        Some(Table {
            rows: [headings.collect()]
                .into_iter()
                .chain(rows)
                .chain(rest)
                .collect(),
            numbers: 0..self.figures.len(),
        })
    }
}

impl Comparison {
    fn headline(&self) -> String {
        let has_regressed = |figure: &Figure| {
            let mut totals = self.places.iter().flat_map(|place| &place.figures);
            totals.any(|total| total.regressed && total.change.figure == *figure)
        };
        match self.verdict {
            Verdict::Regressed => {
                let figures = Figure::ALL.into_iter().filter(has_regressed);
                format!("memory has regressed: {}", list(figures.map(Figure::name)))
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
            remarks.push((
                "note",
                format!("`--json` also has {rest}, of which {regressed} regressed"),
            ));
        }
        for (label, all) in [("missing", &self.gaps), ("note", &self.notes)] {
            let shown = all.iter().take(MOST_NOTES);
            remarks.extend(shown.map(|it| (label, shorten(it, 3 * LONGEST_NAME))));
            let more = all.len().saturating_sub(MOST_NOTES);
            remarks.extend(
                (more > 0).then(|| (label, format!("and {more} more, which `--json` has"))),
            );
        }
        if self.verdict != Verdict::Passed {
            let help = "if this is intended, save the new run as the baseline with `gpu-guard report --json`";
            remarks.push(("help", help.to_owned()));
        }
        remarks
    }
}

impl Display for Styled<'_, Comparison> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(comparison, palette) = *self;
        let emphasis = |is_bad| {
            if is_bad {
                Emphasis::Error
            } else {
                Emphasis::Strong
            }
        };
        for place in comparison.shown_places() {
            let title = place.title(|name| format!("`{name}`"));
            writeln!(f, "{}", palette.paint(emphasis(place.regressed), title))?;
            for table in [place.totals()]
                .into_iter()
                .chain(place.sites(str::to_owned))
            {
                table.text(f)?;
                writeln!(f)?;
            }
        }
        let label = palette.paint(
            emphasis(comparison.verdict != Verdict::Passed),
            "gpu-guard:",
        );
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
            for table in [place.totals()].into_iter().chain(place.sites(code)) {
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
            out.extend(
                "\\*_[]<>&~@#$"
                    .contains(c)
                    .then_some('\\')
                    .into_iter()
                    .chain([c]),
            );
        }
    }
    out
}

impl Table {
    fn text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].chars().count())
                .max()
        };
        for row in &self.rows {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let width = width(column).unwrap_or_default();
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
                let rule = |column| {
                    if self.numbers.contains(&column) {
                        "--:|"
                    } else {
                        "---|"
                    }
                };
                writeln!(f, "|{}", (0..row.len()).map(rule).collect::<String>())?;
            }
        }
        Ok(())
    }
}
