//! Reports as text, laid out like the compiler's errors.

mod style;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

pub(crate) use style::*;

use crate::{Check, Frame, Reach, Report, Site, Size, Source, Violation};

const MOST_FRAMES: usize = 16;
const MOST_OTHER_SITES: usize = 5;

/// A report or violation with a choice of colour.
pub(crate) struct Painted<'a, T: ?Sized>(pub &'a T, pub Palette);

impl Display for Violation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Painted(self, Palette::Plain).fmt(f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Painted(self, Palette::Plain).fmt(f)
    }
}

impl Display for Painted<'_, Violation> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(violation, palette) = *self;
        let Violation {
            message,
            guard,
            step,
            ..
        } = violation;
        let headline = palette.paint(
            Ink::Strong,
            format_args!("{message} (`{guard}`, step {step})"),
        );
        writeln!(f, "{} {headline}", palette.paint(Ink::Error, "gpu-guard:"))?;
        let line = violation.location().and_then(|frame| frame.line);
        let indent = line.map_or(2, |line| line.to_string().len());
        if let Some(site) = violation.sites.first() {
            snippet(f, violation, site, indent, palette)?;
        }
        writeln!(
            f,
            "{}",
            annotation(indent, "warm-up", &violation.warm_up, palette)
        )?;
        for (label, texts) in [("note", &violation.notes), ("help", &violation.help)] {
            for text in texts {
                writeln!(f, "{}", annotation(indent, label, text, palette))?;
            }
        }
        if let [first, others @ ..] = violation.sites.as_slice() {
            writeln!(f, "{}", palette.paint(Ink::Strong, "backtrace:"))?;
            backtrace(f, &first.frames)?;
            if !others.is_empty() {
                writeln!(f, "{}", palette.paint(Ink::Strong, "other sites:"))?;
                other_sites(f, violation, others)?;
            }
        }
        coverage(f, &violation.watched, violation.threads, palette)
    }
}

/// The violations of one step: the first in full, the others a line each.
impl Display for Painted<'_, [Violation]> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self([first, others @ ..], palette) = *self else {
            return Ok(());
        };
        write!(f, "{}", Painted(first, palette))?;
        // One line can be reached from several callers, each a violation of its own.
        let mut lines: Vec<Violation> = Vec::new();
        for other in others {
            let same = |line: &&mut Violation| {
                (&line.message, line.location()) == (&other.message, other.location())
            };
            match lines.iter_mut().find(same) {
                Some(line) => line.count += other.count,
                None => lines.push(other.clone()),
            }
        }
        if !lines.is_empty() {
            write!(f, "\n{}", palette.paint(Ink::Strong, "also in this step:"))?;
        }
        for line in lines.iter().take(MOST_OTHER_SITES) {
            write!(f, "\n   {}", Brief(line))?;
        }
        match lines.len().saturating_sub(MOST_OTHER_SITES) {
            0 => Ok(()),
            more => write!(f, "\n   and {more} more; `GPU_GUARD=warn` shows them all"),
        }
    }
}

/// A violation in one line, with its count.
pub(crate) struct Brief<'a>(pub &'a Violation);

impl Display for Brief<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Violation {
            message,
            count,
            step,
            last_step,
            ..
        } = self.0;
        f.write_str(message)?;
        if let Some(frame) = self.0.location() {
            write!(f, " at {frame}")?;
        }
        match (*count, step == last_step) {
            (1, _) => Ok(()),
            (_, true) => write!(f, " ({count} times)"),
            (_, false) => write!(f, " ({count} times, steps {step} to {last_step})"),
        }
    }
}

impl Display for Painted<'_, Report> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, palette) = *self;
        for violation in &report.violations {
            writeln!(f, "{}\n", Painted(violation, palette))?;
        }
        Painted(&Totals(report), palette).fmt(f)
    }
}

/// A report with only a line for each violation.
pub(crate) struct Totals<'a>(pub &'a Report);

impl Display for Painted<'_, Totals<'_>> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(&Totals(report), palette) = *self;
        let ink = if report.violations.is_empty() {
            Ink::Strong
        } else {
            Ink::Error
        };
        writeln!(f, "{} {}", palette.paint(ink, "gpu-guard:"), Counts(report))?;
        let note = |f: &mut Formatter<'_>, label, text: &str| {
            writeln!(f, "{}", annotation(2, label, text, palette))
        };
        note(f, "warm-up", &report.warm_up.to_string())?;
        for usage in report
            .usage
            .iter()
            .filter(|usage| !usage.place.counts_graphs())
        {
            let (place, live, peak) = (usage.place, usage.live, usage.peak);
            note(
                f,
                "usage",
                &format!("{place}: {peak} at the peak, {live} at the end"),
            )?;
        }
        for allowed in &report.allowed {
            let (reason, count) = (&allowed.reason, plural(allowed.allocations, "allocation"));
            note(
                f,
                "allowed",
                &format!("{reason}: {count}, {}", allowed.bytes),
            )?;
        }
        for notice in &report.notices {
            note(f, "warning", &notice.message)?;
        }
        for advice in &report.advice {
            note(f, "advice", advice)?;
        }
        coverage(f, &report.watched, report.threads, palette)
    }
}

/// A guard's totals, and a line for each violation.
pub(crate) struct Counts<'a>(pub &'a Report);

impl Display for Counts<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report {
            name,
            rule,
            steps,
            judged_steps,
            violations,
            ..
        } = self.0;
        let total = violations
            .iter()
            .fold(0u64, |total, each| total.saturating_add(each.count));
        let (total, steps) = (plural(total, "violation"), plural(*steps, "step"));
        write!(
            f,
            "`{name}`: {total} in {steps}, {judged_steps} judged under `{rule}`"
        )?;
        violations
            .iter()
            .try_for_each(|violation| write!(f, "\n   {}", Brief(violation)))
    }
}

impl Display for crate::WarmUp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (steps, count) = (
            plural(self.steps, "step"),
            plural(self.allocations, "allocation"),
        );
        write!(f, "{steps}, {count}, {}", self.bytes)
    }
}

fn snippet(
    f: &mut Formatter<'_>,
    violation: &Violation,
    site: &Site,
    indent: usize,
    palette: Palette,
) -> fmt::Result {
    let Some(frame) = site.location() else {
        return Ok(());
    };
    let column = frame
        .column
        .map(|column| format!(":{column}"))
        .unwrap_or_default();
    writeln!(
        f,
        "{:indent$}{} {frame}{column}",
        "",
        palette.paint(Ink::Gutter, "-->")
    )?;
    let (Some(line), Some(source)) = (frame.line, &site.source) else {
        return Ok(());
    };
    let bar = palette.paint(Ink::Gutter, format_args!("{:indent$} |", ""));
    let number = palette.paint(Ink::Gutter, format_args!("{line} |"));
    writeln!(f, "{bar}\n{number} {}", source.replace('\t', "    "))?;
    let before = frame
        .column
        .and_then(|column| source.char_indices().nth(column.checked_sub(1)? as usize));
    if let Some((before, after)) = before.map(|(at, _)| source.split_at(at)) {
        let offset = before.replace('\t', "    ").chars().count();
        let name = after
            .chars()
            .take_while(|&c| c.is_alphanumeric() || "_:!".contains(c));
        let carets = "^".repeat(name.collect::<String>().trim_end_matches(':').len().max(1));
        let mark = palette.paint(
            Ink::Error,
            format_args!("{carets} {}", share(violation, site)),
        );
        writeln!(f, "{bar} {:offset$}{mark}", "")?;
    }
    writeln!(f, "{bar}")
}

fn share(violation: &Violation, site: &Site) -> String {
    let Site { bytes, blocks, .. } = *site;
    match violation.check {
        _ if violation.place.counts_graphs() => format!("{} kept", plural(blocks, "graph")),
        Check::Allocation => format!("{bytes} allocated here"),
        Check::Growth if blocks == 0 => format!("grew by {bytes}"),
        Check::Growth => format!("{bytes} kept in {}", plural(blocks, "block")),
        Check::Spike => format!("{bytes} more at the peak"),
    }
}

fn other_sites(f: &mut Formatter<'_>, violation: &Violation, sites: &[Site]) -> fmt::Result {
    let (shown, rest) = sites.split_at(sites.len().min(MOST_OTHER_SITES));
    for site in shown {
        let users = site.frames.iter().filter(|frame| frame.is_users()).take(2);
        let users: Vec<String> = users.map(Frame::to_string).collect();
        let at = if users.is_empty() {
            "no line of yours".into()
        } else {
            users.join(", from ")
        };
        writeln!(f, "   {} at {at}", share(violation, site))?;
    }
    if rest.is_empty() {
        return Ok(());
    }
    let bytes: Size = rest.iter().map(|site| site.bytes).sum();
    writeln!(
        f,
        "   and {bytes} at {}",
        plural(rest.len() as u64, "further site")
    )
}

/// The user's frames, or every frame if there are none or `RUST_BACKTRACE=full`.
pub(crate) fn backtrace(f: &mut impl fmt::Write, frames: &[Frame]) -> fmt::Result {
    let full = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value == "full");
    let any_users = frames.iter().any(Frame::is_users);
    let mut shown: Vec<&Frame> = Vec::new();
    let mut folded: Vec<(&str, u64)> = Vec::new();
    for frame in frames {
        let library = frame.library.as_deref().unwrap_or("your code");
        let telling = if any_users {
            frame.is_users()
        } else {
            library != "std"
        };
        if full || (telling && shown.len() < MOST_FRAMES) {
            shown.push(frame);
        } else if let Some((_, count)) = folded.iter_mut().find(|(name, _)| *name == library) {
            *count += 1;
        } else {
            folded.push((library, 1));
        }
    }
    let width = shown
        .iter()
        .map(|frame| frame.function.len())
        .filter(|&len| len <= 48)
        .max();
    for (index, frame) in shown.iter().enumerate() {
        let (name, width) = (&frame.function, width.unwrap_or(0));
        match frame.file {
            Some(_) => writeln!(f, "{index:4}: {name:width$}   {frame}")?,
            None => writeln!(f, "{index:4}: {name}")?,
        }
    }
    if folded.is_empty() {
        return Ok(());
    }
    let counts = folded
        .iter()
        .enumerate()
        .map(|(index, &(library, count))| match index {
            0 => format!("{} in {library}", plural(count, "frame")),
            _ => format!("{count} in {library}"),
        });
    writeln!(
        f,
        "      ({} folded; RUST_BACKTRACE=full shows them)",
        list(counts)
    )
}

fn coverage(
    f: &mut Formatter<'_>,
    watched: &[Source],
    threads: Reach,
    palette: Palette,
) -> fmt::Result {
    let sources = if watched.is_empty() {
        "nothing".to_owned()
    } else {
        list(watched)
    };
    writeln!(f, "{} {sources}", palette.paint(Ink::Strong, "watched:"))?;
    write!(f, "{} {threads}", palette.paint(Ink::Strong, "threads:"))
}

/// `file:line`, relative to the working directory, or the function where there is no file.
impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(file) = &self.file else {
            return f.write_str(&self.function);
        };
        write!(f, "{}", shorten(file).display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

fn shorten(file: &Path) -> &Path {
    let here = std::env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some());
    here.and_then(|here| file.strip_prefix(here).ok())
        .unwrap_or(file)
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver { cupti } => write!(f, "CUDA driver (CUPTI {cupti})"),
            Self::Counters => f.write_str("the counters of the CUDA driver's pool"),
            Self::Allocators => f.write_str("gpu-guard's allocators"),
            Self::Heap => f.write_str("the heap (blocks of 4 KiB or more)"),
            Self::Gauge(name) => write!(f, "the gauge `{name}`"),
        }
    }
}

impl Display for Reach {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Current => "the step's own, and adopted workers",
            Self::Unguarded => "the step's own, and all that are in no other guard's step",
            Self::All => "all",
        })
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allocation => "allocation",
            Self::Growth => "growth",
            Self::Spike => "spike",
        })
    }
}
