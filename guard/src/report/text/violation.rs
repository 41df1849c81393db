//! A violation as text: in full, or in one line.

use std::fmt::{self, Display, Formatter};

use super::keeper::HOW_TO_ASK;
use super::peak::{PeakShare, peak_table};
use super::{
    Emphasis, MOST_SITES, Palette, Styled, annotation, backtrace, coverage, further_sites, plural,
    printable,
};
use crate::model::{Check, Frame, Layer};
use crate::report::{Site, Violation};

impl Display for Styled<'_, Violation> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(violation, palette) = *self;
        let Violation { message, guard, .. } = violation;
        let when = match violation.leak {
            Some(leak) => leak.span(violation.last_step),
            None => format!("step {}", violation.step),
        };
        let headline = palette.strong(format_args!("{message} (`{guard}`, {when})"));
        writeln!(f, "{} {headline}", palette.label(true))?;
        let line = violation.location().and_then(|frame| frame.line);
        let indent = line.map_or(2, |line| line.to_string().len());
        let annotate = |f: &mut Formatter<'_>, label, texts: &[String]| {
            let mut texts = texts.iter();
            texts.try_for_each(|it| writeln!(f, "{}", annotation(indent, label, it, palette)))
        };
        let is_peak = violation.check == Check::Peak;
        let evidence = |f: &mut Formatter<'_>| {
            if violation.leak.is_none() && !is_peak && !violation.place.counts_objects() {
                annotate(f, "warm-up", std::slice::from_ref(&violation.warm_up))?;
            }
            annotate(f, "note", &violation.notes)
        };
        let heading = |f: &mut Formatter<'_>, text| writeln!(f, "{}", palette.strong(text));
        let (site, others) = violation.sites.split_at(violation.sites.len().min(1));
        if let [keeper, other_keepers @ ..] = &violation.keepers[..] {
            let (line, label) = (
                (keeper.location(), &keeper.source),
                format!("this {}", keeper.action()),
            );
            snippet(f, line, &label, indent, palette)?;
            annotate(f, "note", &keeper.notes())?;
            if site.is_empty() {
                evidence(f)?;
            }
            annotate(f, "help", &violation.help)?;
            heading(f, "backtrace:")?;
            backtrace(f, &keeper.frames)?;
            if !other_keepers.is_empty() {
                heading(f, "other keepers:")?;
            }
            for keeper in other_keepers {
                writeln!(f, "   {}", keeper.brief())?;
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
                let sites = sites.map(|it| (it.bytes, it.blocks, it.naming_frames()));
                peak_table(f, &PeakShare::all(sites), 2 * MOST_SITES)?;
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
        f.write_str(&coverage(&violation.watched, violation.threads, palette))?;
        let was_searched = violation.was_searched || !violation.keepers.is_empty();
        // The help for small blocks says the same.
        let is_needless = was_searched || violation.place.layer == Layer::SmallBlocks;
        if violation.may_have_keepers() && !is_needless && !violation.is_of_one_growing_block() {
            write!(f, "\n{} {HOW_TO_ASK}", palette.strong("keepers:"))?;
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
            write!(f, "\n{}", palette.strong("also in this step:"))?;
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
        let (count, step, last_step) = (self.0.count, self.0.step, self.0.last_step);
        f.write_str(&printable(&self.0.message))?;
        if let Some(frame) = self.0.location() {
            write!(f, " at {frame}")?;
        }
        match (count, step == last_step) {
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
    let column = frame.column.map_or(String::new(), |it| format!(":{it}"));
    let arrow = palette.paint(Emphasis::Gutter, "-->");
    writeln!(f, "{:indent$}{arrow} {frame}{column}", "")?;
    let (Some(line), Some(source)) = (frame.line, source) else {
        return Ok(());
    };
    let bar = palette.paint(Emphasis::Gutter, format_args!("{:indent$} |", ""));
    let number = palette.paint(Emphasis::Gutter, format_args!("{line} |"));
    let shown = |text: &str| printable(text.replace('\t', "    "));
    writeln!(f, "{bar}\n{number} {}", shown(source))?;
    let start = |column: u32| source.char_indices().nth(column.checked_sub(1)? as usize);
    if let Some((start, _)) = frame.column.and_then(start) {
        let (before, after) = source.split_at(start);
        let offset = shown(before).chars().count();
        let is_in_name = |&c: &char| c.is_alphanumeric() || "_:!".contains(c);
        let name = after.chars().take_while(is_in_name);
        let carets = "^".repeat(name.collect::<String>().trim_end_matches(':').len().max(1));
        let mark = palette.paint(Emphasis::Error, format_args!("{carets} {label}"));
        writeln!(f, "{bar} {:offset$}{mark}", "")?;
    }
    writeln!(f, "{bar}")
}

fn share(violation: &Violation, site: &Site) -> String {
    let Site { bytes, blocks, .. } = *site;
    match violation.check {
        Check::Allocation if violation.place.counts_objects() => "loaded here".to_owned(),
        _ if let Some(noun) = violation.place.layer.object() => {
            format!("{} kept", plural(blocks, noun))
        }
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
        let at = match users[..] {
            [] => "no line of yours".into(),
            _ => users.join(", from "),
        };
        let labels = match &site.labels[..] {
            [] => String::new(),
            labels => format!(" (`{}`)", printable(labels.join("`, `"))),
        };
        writeln!(f, "   {} at {at}{labels}", share(violation, site))?;
    }
    further_sites(rest.iter().map(|site| site.bytes)).map_or(Ok(()), |line| writeln!(f, "{line}"))
}
