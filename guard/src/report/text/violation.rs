//! A violation as text: in full, or in one line.

use std::fmt::{self, Display, Formatter};

use super::keeper::HOW_TO_ASK;
use super::peak::{Holder, peak_table};
use super::{
    Emphasis, MOST_SITES, Palette, Styled, annotation, backtrace, coverage, further_sites, plural,
    printable,
};
use crate::model::{Check, Frame};
use crate::report::{Site, Violation};

impl Display for Styled<'_, Violation> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(violation, palette) = *self;
        let Violation { message, guard, .. } = violation;
        let when = match violation.leak {
            Some(leak) => format!("steps {} to {}", leak.since_step, violation.last_step),
            None => format!("step {}", violation.step),
        };
        let headline = palette.paint(
            Emphasis::Strong,
            format_args!("{message} (`{guard}`, {when})"),
        );
        writeln!(
            f,
            "{} {headline}",
            palette.paint(Emphasis::Error, "gpu-guard:")
        )?;
        let line = violation.location().and_then(|frame| frame.line);
        let indent = line.map_or(2, |line| line.to_string().len());
        let annotate = |f: &mut Formatter<'_>, label, texts: &[String]| {
            let mut lines = texts
                .iter()
                .map(|it| annotation(indent, label, it, palette));
            lines.try_for_each(|line| writeln!(f, "{line}"))
        };
        let is_peak = violation.check == Check::Peak;
        let evidence = |f: &mut Formatter<'_>| {
            if violation.leak.is_none() && !is_peak {
                annotate(f, "warm-up", std::slice::from_ref(&violation.warm_up))?;
            }
            annotate(f, "note", &violation.notes)
        };
        let heading =
            |f: &mut Formatter<'_>, text| writeln!(f, "{}", palette.paint(Emphasis::Strong, text));
        let (site, others) = violation.sites.split_at(violation.sites.len().min(1));
        if let [keeper, other_keepers @ ..] = &violation.keepers[..] {
            let deed = format!("this {}", keeper.deed());
            snippet(
                f,
                (keeper.location(), &keeper.source),
                &deed,
                indent,
                palette,
            )?;
            annotate(f, "note", &keeper.notes())?;
            if site.is_empty() {
                evidence(f)?;
            }
            annotate(f, "help", &violation.help)?;
            heading(f, "backtrace:")?;
            backtrace(f, &keeper.frames)?;
            if !other_keepers.is_empty() {
                heading(f, "other keepers:")?;
                other_keepers
                    .iter()
                    .try_for_each(|it| writeln!(f, "   {}", it.brief()))?;
            }
            if !site.is_empty() {
                heading(f, "allocated:")?;
                other_sites(f, violation, site)?;
                evidence(f)?;
            }
        } else {
            for site in site {
                let line = (site.location(), &site.source);
                snippet(f, line, &share(violation, site), indent, palette)?;
            }
            evidence(f)?;
            annotate(f, "help", &violation.help)?;
            if is_peak && !site.is_empty() {
                heading(f, "live at the peak:")?;
                let sites = violation.sites.iter();
                let sites = sites.map(|it| (it.bytes, it.blocks, it.telling_frames()));
                peak_table(f, &Holder::all(sites), 2 * MOST_SITES)?;
            }
            for site in site {
                heading(f, "backtrace:")?;
                backtrace(f, &site.frames)?;
            }
        }
        if !others.is_empty() && !is_peak {
            heading(f, "other sites:")?;
            other_sites(f, violation, others)?;
        }
        coverage(f, &violation.watched, violation.threads, palette)?;
        if violation.may_have_keepers() && !violation.was_searched && violation.keepers.is_empty() {
            write!(
                f,
                "\n{} {HOW_TO_ASK}",
                palette.paint(Emphasis::Strong, "keepers:")
            )?;
        }
        Ok(())
    }
}

/// The violations of one step: the first in full, the others a line each.
impl Display for Styled<'_, [Violation]> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self([first, others @ ..], palette) = *self else {
            return Ok(());
        };
        write!(f, "{}", Styled(first, palette))?;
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
            write!(
                f,
                "\n{}",
                palette.paint(Emphasis::Strong, "also in this step:")
            )?;
        }
        for line in lines.iter().take(MOST_SITES) {
            write!(f, "\n   {}", Brief(line))?;
        }
        match lines.len().saturating_sub(MOST_SITES) {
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
        f.write_str(&printable(message))?;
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

fn snippet(
    f: &mut Formatter<'_>,
    (frame, source): (Option<&Frame>, &Option<String>),
    label: &str,
    indent: usize,
    palette: Palette,
) -> fmt::Result {
    let Some(frame) = frame else {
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
        palette.paint(Emphasis::Gutter, "-->")
    )?;
    let (Some(line), Some(source)) = (frame.line, source) else {
        return Ok(());
    };
    let bar = palette.paint(Emphasis::Gutter, format_args!("{:indent$} |", ""));
    let number = palette.paint(Emphasis::Gutter, format_args!("{line} |"));
    writeln!(
        f,
        "{bar}\n{number} {}",
        printable(source.replace('\t', "    "))
    )?;
    let before = frame
        .column
        .and_then(|column| source.char_indices().nth(column.checked_sub(1)? as usize));
    if let Some((before, after)) = before.map(|(at, _)| source.split_at(at)) {
        let offset = printable(before.replace('\t', "    ")).chars().count();
        let name = after
            .chars()
            .take_while(|&c| c.is_alphanumeric() || "_:!".contains(c));
        let carets = "^".repeat(name.collect::<String>().trim_end_matches(':').len().max(1));
        let mark = palette.paint(Emphasis::Error, format_args!("{carets} {label}"));
        writeln!(f, "{bar} {:offset$}{mark}", "")?;
    }
    writeln!(f, "{bar}")
}

fn share(violation: &Violation, site: &Site) -> String {
    let Site { bytes, blocks, .. } = *site;
    match violation.check {
        _ if violation.place.counts_graphs() => format!("{} kept", plural(blocks, "graph")),
        Check::Allocation => format!("{bytes} allocated here"),
        Check::Growth | Check::Leak if blocks == 0 => format!("grew by {bytes}"),
        Check::Growth | Check::Leak => format!("{bytes} kept in {}", plural(blocks, "block")),
        Check::Spike => format!("{bytes} more at the peak"),
        Check::Peak => format!("{bytes} live at the peak"),
    }
}

fn other_sites(f: &mut Formatter<'_>, violation: &Violation, sites: &[Site]) -> fmt::Result {
    let (shown, rest) = sites.split_at(sites.len().min(MOST_SITES));
    for site in shown {
        let users = site.frames.iter().filter(|frame| frame.is_users()).take(2);
        let users: Vec<String> = users.map(Frame::to_string).collect();
        let at = if users.is_empty() {
            "no line of yours".into()
        } else {
            users.join(", from ")
        };
        let labels = match &site.labels[..] {
            [] => String::new(),
            labels => format!(" (`{}`)", printable(labels.join("`, `"))),
        };
        writeln!(f, "   {} at {at}{labels}", share(violation, site))?;
    }
    further_sites(rest.iter().map(|site| site.bytes)).map_or(Ok(()), |line| writeln!(f, "{line}"))
}
