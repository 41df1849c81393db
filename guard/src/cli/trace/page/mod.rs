//! The timeline as one HTML file that needs nothing else.

mod chart;
mod violations;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::merge::Job;
use super::process::Process;
use super::timeline::{Sample, Timeline};
use crate::cli::output::shorten;
use crate::model::{DeviceUsage, Frame, Size, Symbols, Usage, naming_frames};
use crate::report::ViolationKey;
use crate::report::text::peak::PeakShare;
use crate::report::text::{list, plural, site_names};
use chart::{Chart, MOST_SITES};

/// With the template, this keeps a page under 5 MB.
const LARGEST_DATA: usize = 4_500_000;
const MOST_CHARTS: usize = 64;
const MOST_TEXTS: usize = 256;
const MOST_FRAMES: usize = 128;
const LONGEST_LABEL: usize = 300;
const LONGEST_TEXT: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Page {
    charts: Vec<Chart>,
    all_charts: usize,
    lacks_guards: bool,
}

impl Page {
    /// Adds a process's charts. `is_one_of_many` puts its name in their titles.
    pub fn add(
        &mut self,
        process: &Process,
        is_one_of_many: bool,
        mut timeline: Timeline,
        symbols: &dyn Symbols,
    ) {
        let label = is_one_of_many.then(|| format!(", {}", process.label()));
        let label = label.unwrap_or_default();
        self.lacks_guards |= timeline.overflowed;
        for guard in timeline.guards.iter_mut().filter(|guard| guard.steps > 0) {
            guard.split_last_column();
            for &place in guard.places.keys() {
                let reports = process.reports.iter().filter(|it| it.name == guard.name);
                let usage = reports.flat_map(|it| &it.usage);
                let usage = usage
                    .filter(|it| it.place == place)
                    .max_by_key(|it| it.peak);
                self.charts
                    .push(Chart::new(&label, usage, guard, place, symbols));
                self.all_charts += 1;
                self.charts.sort_by_cached_key(Chart::priority);
                self.charts.truncate(MOST_CHARTS);
            }
        }
    }

    pub fn render(&self, run: &Job) -> String {
        let mut halvings = 0;
        let data = loop {
            // In a script element, only `<` can start anything but text.
            let data = self.data(run, halvings).to_string().replace('<', "\\u003c");
            if data.len() <= LARGEST_DATA || MOST_SITES >> halvings == 0 {
                break data;
            }
            halvings += 1;
        };
        // The data goes in last, so that nothing in it is taken for a marker.
        include_str!("page.html")
            .replacen("/*STYLE*/", include_str!("page.css"), 1)
            .replacen("/*SCRIPT*/", include_str!("page.js"), 1)
            .replacen("/*DATA*/", &data, 1)
    }

    /// Each halving leaves out half of every list.
    fn data(&self, run: &Job, halvings: u32) -> Value {
        let most = |limit: usize| (limit >> halvings).max(1);
        let whose = |who: &str| match run.processes.len() {
            0 | 1 => String::new(),
            _ => format!("{who}: "),
        };
        let violations = violations::largest_first(run);
        let keys = violations.iter().zip(0..);
        let numbers = keys
            .filter_map(|(it, number)| Some((it.key?, number)))
            .collect();
        let all_texts = violations.len();
        let violations = violations.iter().take(most(MOST_TEXTS)).map(|entry| {
            json!({
                "headline": label(&(whose(&entry.who) + &entry.headline)),
                "location": label(&entry.location),
                "count": entry.count,
                "steps": entry.steps,
                "text": shorten(&entry.text.to_string(), LONGEST_TEXT),
            })
        });
        let mut allowed = Vec::new();
        for (process, report) in run.reports() {
            for each in report.allowed.iter().take(most(MOST_TEXTS) - allowed.len()) {
                let (who, count) = (
                    whose(&process.label()),
                    plural(each.allocations, "allocation"),
                );
                let (reason, bytes, guard) = (label(&each.reason), each.bytes, label(&report.name));
                let line = format!("{who}{reason}: {count}, {bytes}, in `{guard}`");
                allowed.push(shorten(&line, 4 * LONGEST_LABEL));
            }
        }

        let devices = run.reports().flat_map(|(process, report)| {
            let (who, guard) = (whose(&process.label()), &report.name);
            let title = move |it: &DeviceUsage| {
                label(&format!(
                    "{who}cuda:{} in step {} of `{guard}`",
                    it.device, it.step
                ))
            };
            (report.devices.iter()).map(move |it| json!({ "title": title(it), "usage": it }))
        });
        let devices: Vec<_> = devices.take(most(MOST_CHARTS)).collect();

        let charts = &self.charts[..self.charts.len().min(most(MOST_CHARTS))];
        let mut notes = Vec::new();
        for (all, shown, what) in [
            (
                self.all_charts,
                charts.len(),
                "charts; `--rank` picks a process",
            ),
            (
                all_texts,
                most(MOST_TEXTS),
                "violations; the text report has them all",
            ),
        ] {
            let note = format!("To keep the page small, it shows {shown} of {all} {what}.");
            notes.extend((all > shown).then_some(note));
        }
        if self.lacks_guards {
            notes.push("Some guards are not drawn, since there are too many names.".into());
        }
        if self.charts.is_empty() {
            notes.push("No step allocated anything, so there is nothing to draw.".into());
        }
        let notices = run.reports().flat_map(|(_, report)| &report.notices);
        for note in run
            .all_warnings()
            .chain(notices.map(|it| it.message.clone()))
        {
            let note = shorten(&note, 4 * LONGEST_LABEL);
            if notes.len() < most(MOST_TEXTS) && !notes.contains(&note) {
                notes.push(note);
            }
        }

        let mut frames = Frames::default();
        let charts: Vec<Value> = charts
            .iter()
            .map(|chart| chart_data(chart, most(MOST_SITES), &numbers, &mut frames))
            .collect();
        json!({
            "verdict": shorten(&run.verdict(), LONGEST_LABEL),
            "subject": shorten(&subject(run), 2 * LONGEST_LABEL),
            "distinct": all_texts,
            "failed": run.violations > 0,
            "notes": notes,
            "violations": violations.collect::<Vec<_>>(),
            "allowed": allowed,
            "devices": devices,
            "charts": charts,
            "frames": frames.data,
        })
    }
}

/// Which program ran where, under which rules.
fn subject(run: &Job) -> String {
    const MOST_NAMED: usize = 4;
    let few = |names: BTreeSet<String>| {
        let more = names.len().saturating_sub(MOST_NAMED);
        let more = (more > 0).then(|| format!("{more} more"));
        list(names.into_iter().take(MOST_NAMED).chain(more))
    };
    let processes = || run.processes.iter();
    let who = match run.processes.as_slice() {
        [only] => only.label(),
        all => format!(
            "{}, {} processes on {}",
            few(processes().map(|it| it.program.clone()).collect()),
            all.len(),
            few(processes().map(|it| it.host.clone()).collect())
        ),
    };
    match few(run
        .reports()
        .map(|(_, it)| format!("`{}`", it.rule))
        .collect())
    {
        rules if rules.is_empty() => who,
        rules => format!("{who}; judged under {rules}"),
    }
}

fn chart_data<'a>(
    chart: &'a Chart,
    most_sites: usize,
    violations: &FxHashMap<ViolationKey, usize>,
    frames: &mut Frames<'a>,
) -> Value {
    let sites = &chart.sites[..chart.sites.len().min(most_sites)];
    let names = Vec::from_iter(sites.iter().map(|site| naming_frames(&site.frames)));
    let site_data = sites.iter().zip(site_names(&names)).map(|(site, name)| {
        let named = Frame::to_blame(&site.frames).or(site.frames.iter().next());
        let function = named.filter(|frame| frame.file.is_some()).map(|frame| &*frame.function);
        json!({
            "location": label(&name),
            "what": label(site.source.as_deref().or(function).unwrap_or_default().trim()),
            "growth": site.growth as f64,
            "live": site.live,
            "largest": site.largest,
            "bytes": site.bytes,
            "calls": site.calls,
            "frames": site.frames.iter().take(MOST_FRAMES).map(|frame| frames.number(frame)).collect::<Vec<_>>(),
        })
    });
    let bands = chart.bands.iter().take(sites.len()).enumerate();
    let samples = || chart.samples.iter();
    let marks = samples().enumerate().filter_map(|(column, sample)| {
        Some(json!({ "column": column, "violation": violations.get(&sample.violation?) }))
    });
    // The series with what `allow` let through are empty if there was none.
    let has_allowed = samples().any(|it| it.allowed > Size::ZERO || it.peak_with_allowed > it.peak);
    let series = |is_shown: bool, of: fn(&Sample) -> Size| {
        Vec::from_iter(samples().filter(|_| is_shown).map(of))
    };
    // A column that gathers many steps is shaded if most are warm-up, or if it holds the first.
    let warm = chart.columns.iter().map(|column| {
        column.warm_steps * 2 > column.last - column.first
            || (column.first == 1 && column.warm_steps > 0)
    });
    json!({
        "title": shorten(&chart.title, 2 * LONGEST_LABEL),
        "about": chart.about,
        "counts": chart.place.counts_objects(),
        "first": chart.columns.iter().map(|column| column.first).collect::<Vec<_>>(),
        "last": chart.columns.iter().map(|column| column.last).collect::<Vec<_>>(),
        "warm": warm.collect::<Vec<_>>(),
        "live": series(true, |it| it.live),
        "peak": series(true, |it| it.peak),
        "allowed": series(has_allowed, |it| it.allowed),
        "peak_with_allowed": series(has_allowed, |it| it.peak_with_allowed),
        "bands": bands.map(|(site, live): (_, &Vec<Size>)| json!({ "site": site, "live": live })).collect::<Vec<_>>(),
        "marks": marks.collect::<Vec<_>>(),
        "sites": site_data.collect::<Vec<_>>(),
        "limit": chart.limit,
        "at_peak": chart.usage.as_ref().map(|usage| peak_data(usage, most_sites)),
        "omitted": chart.all_sites - sites.len(),
    })
}

/// The report's table of what was live at the peak.
fn peak_data(usage: &Usage, most_sites: usize) -> Value {
    let shares = PeakShare::of(usage);
    let (shown, rest) = shares.split_at(shares.len().min(most_sites));
    let rows = shown.iter().zip(&usage.sites).map(|(share, site)| {
        let what = label(site.source.as_deref().unwrap_or_default().trim());
        json!({ "location": label(&share.name), "what": what, "bytes": share.bytes, "blocks": share.blocks })
    });
    let rest = (!rest.is_empty()).then(|| {
        json!({
            "location": plural(rest.len() as u64, "further site"),
            "what": "",
            "bytes": rest.iter().map(|it| it.bytes).sum::<Size>(),
            "blocks": rest.iter().map(|it| it.blocks).sum::<u64>(),
        })
    });
    json!({ "bytes": usage.peak, "step": usage.peak_step, "sites": rows.chain(rest).collect::<Vec<_>>() })
}

/// Each frame once.
#[derive(Default)]
struct Frames<'a> {
    numbers: FxHashMap<&'a Frame, usize>,
    data: Vec<Value>,
}

impl<'a> Frames<'a> {
    fn number(&mut self, frame: &'a Frame) -> usize {
        *self.numbers.entry(frame).or_insert_with(|| {
            let location = if frame.file.is_some() { label(&frame.to_string()) } else { String::new() };
            self.data.push(json!({ "function": label(&frame.function), "location": location, "user": frame.is_users() }));
            self.data.len() - 1
        })
    }
}

fn label(text: &str) -> String {
    shorten(text, LONGEST_LABEL)
}
