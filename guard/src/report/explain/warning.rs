//! The wording of a leak that is found in mid-run, where it may yet turn out to be a cache.

use super::evidence::GuardInfo;
use super::leak::rate;
use super::objects;
use crate::engine::Evidence;
use crate::model::{Frame, Frames, Search, naming_frames};
use crate::report::blame::Blame;
use crate::report::text::{plural, time};
use crate::report::{Notice, NoticeKind, Violation};

/// A warning gives the lines of this many sites.
pub(crate) const NAMED_SITES: usize = 3;

#[derive(Clone)]
pub(crate) struct Warning {
    /// What a verdict would have said, with only its fastest site.
    pub finding: Violation,
    text: String,
    excuse: &'static str,
}

impl Warning {
    /// `finding` is the violation that comes of `blame`.
    pub fn new(mut finding: Violation, blame: &Blame, guard: &GuardInfo) -> Option<Self> {
        let (leak, at) = (finding.leak?, finding.at());
        let objects = objects::count(finding.place, finding.bytes.get());
        let counts_objects = objects.is_some();
        let gained = objects.unwrap_or_else(|| leak.rate());
        let mut text = format!(
            "`{}` has gained {gained} {at} ({})",
            finding.guard,
            leak.span(finding.step)
        );
        let lines = fastest_lines(blame);
        for (rank, (line, gains)) in lines.iter().enumerate() {
            text += if rank == 0 { ": " } else { "; " };
            if lines.len() > 1 && !counts_objects {
                text += &format!("{} ", time::rate(rate(gains), blame.timing));
            }
            text += line;
        }
        if let more @ 1.. = blame.sites.len().saturating_sub(NAMED_SITES) {
            text += &format!("; and at {}", plural(more as u64, "other site"));
        }
        text += ".";
        if let Some(time) = leak.time_until_full().filter(|_| !counts_objects) {
            text += &format!(" At this rate the card is full in {time}.");
        }
        finding.sites.truncate(1);
        let excuse = guard.excuse();
        Some(Self {
            finding,
            text,
            excuse,
        })
    }

    pub fn explain_keepers(&mut self, search: Search) {
        self.text += &super::keepers::in_a_sentence(search.clone()).unwrap_or_default();
        self.finding.explain_keepers(search);
    }

    pub fn notice(&self) -> Notice {
        NoticeKind::Growing.saying(format!(
            "{} That is a leak unless it stops before the run ends; if it has a bound, {} silences this",
            self.text, self.excuse
        ))
    }
}

/// Where the sites that are named lie, each place with the gains of those that share it.
fn fastest_lines(blame: &Blame) -> Vec<(String, Vec<Evidence>)> {
    let mut lines: Vec<(String, Vec<Evidence>)> = Vec::new();
    for site in blame.sites.iter().take(NAMED_SITES) {
        let line = line_and_caller(&site.frames);
        match lines.iter_mut().find(|(known, _)| *known == line) {
            Some((_, gains)) => gains.extend(site.leak),
            None => lines.push((line, Vec::from_iter(site.leak))),
        }
    }
    lines
}

/// The caller tells apart two leaks that go through one helper.
fn line_and_caller(frames: &Frames) -> String {
    let mut users = frames.iter().filter(|frame| frame.is_users());
    let Some(line) = users.next() else {
        let library = naming_frames(frames).first().copied();
        return library.map_or("with no backtrace".to_owned(), |it| format!("at {it}"));
    };
    let is_elsewhere =
        |it: &&Frame| it.line.is_none() || (&it.file, it.line) != (&line.file, line.line);
    match users.find(is_elsewhere) {
        Some(caller) => format!("at {line}, called from {caller}"),
        None => format!("at {line}"),
    }
}
