//! One side of a comparison. Traces are turned into the JSON of `report --json` first, so that they
//! compare exactly as their saved report would.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value, from_value, json};

use crate::cli::bounded;
use crate::cli::inputs::{self, names_the_format, open, unreadable};
use crate::cli::output::Error;
use crate::cli::portable;
use crate::cli::trace::merge::{JSON_VERSION, Job, LeftOut, Selection};
use crate::cli::trace::process::Process;
use crate::cli::trace::reader;
use crate::cli::trace::replay::{Overrides, Views, replay};
use crate::cli::trace::workers::WorkerLine;
use crate::model::{Place, Usage};
use crate::report::text::{Brief, printable};
use crate::report::{Report, Violation};

pub(super) type Run = Job<Saved>;

/// A report of any version. The parts that may hold a later version's words are taken out of it.
#[derive(Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Saved {
    pub report: Report,
    /// False for a report of version 0.1.0, which has only the peak and what was live at the end.
    pub is_detailed: bool,
    /// Its first violation, in a line.
    pub violation: Option<String>,
    /// The kinds of source that it watched. A program may take up or drop gpu-guard's allocators
    /// without hiding anything, so those are left out.
    pub sources: BTreeSet<String>,
    pub places: Vec<SavedPlace>,
}

/// A place that this version does not know is compared as plain device memory, under its saved words.
pub(super) struct SavedPlace {
    pub usage: Usage,
    pub name: String,
    /// Its kind of memory and its layer.
    pub kind: String,
    pub worker_lines: Vec<WorkerLine>,
}

impl TryFrom<Map<String, Value>> for Saved {
    type Error = serde_json::Error;

    fn try_from(mut fields: Map<String, Value>) -> serde_json::Result<Self> {
        let (is_detailed, empty) = (
            fields.contains_key("steady_steps"),
            json!(Report::default()),
        );
        let taken = [
            "violations",
            "watched",
            "usage",
            "rule",
            "threads",
            "notices",
        ];
        let [violations, watched, usage, ..] = taken.map(|key| {
            fields
                .insert(key.into(), empty[key].clone())
                .unwrap_or_default()
        });
        let mut report: Report = from_value(fields.into())?;
        report.name = portable::name(&report.name);
        if !is_detailed {
            report.steady_steps = report.steps;
        }
        let sources = from_value::<Vec<Value>>(watched)?
            .into_iter()
            .map(variant_name);
        let places = from_value::<Vec<_>>(usage)?
            .into_iter()
            .map(SavedPlace::read);
        Ok(Self {
            report,
            is_detailed,
            violation: from_value::<Vec<Value>>(violations)?.first().map(describe),
            sources: sources.filter(|kind| kind != "allocators").collect(),
            places: places.collect::<Result<_, _>>()?,
        })
    }
}

fn describe(violation: &Value) -> String {
    match Violation::deserialize(violation) {
        Ok(known) => Brief(&known).to_string(),
        Err(_) => format!("the check {} failed", violation["check"]),
    }
}

fn variant_name(json: Value) -> String {
    let key = json.as_object().and_then(|it| Some(&**it.keys().next()?));
    key.or(json.as_str()).unwrap_or_default().to_owned()
}

impl SavedPlace {
    fn read(mut fields: Map<String, Value>) -> serde_json::Result<Self> {
        let saved = fields.remove("place").unwrap_or_default();
        let memory = String::deserialize(&saved["memory"])?;
        let kind = format!("{memory} memory ({})", saved["layer"]);
        let known = Place::deserialize(&saved).ok();
        let stand_in = json!({ "memory": "device", "device": saved["device"], "layer": "held" });
        fields.insert("place".into(), known.map_or(stand_in, |_| saved));
        Ok(Self {
            usage: from_value(fields.into())?,
            name: known.map_or(kind.clone(), |place| place.to_string()),
            kind,
            worker_lines: Vec::new(),
        })
    }
}

pub(super) fn read(path: &Path) -> Result<Run, Error> {
    let mut json = if path.is_dir() {
        let (files, left_out) = inputs::files(&[path.to_owned()], None, &[])?;
        let inputs = files.iter().map(|file| (file.as_path(), open(file)));
        judge(inputs, left_out, Selection::All)?
    } else {
        let mut input = open(path).map_err(|error| unreadable(path, &error))?;
        match names_the_format(&mut input) {
            true => judge([(path, Ok(input))], LeftOut::default(), Selection::File)?,
            false => saved(input).map_err(|cause| unreadable(path, &cause))?,
        }
    };
    make_printable(&mut json);
    let mut run: Run = from_value(json).map_err(|error| {
        unreadable(path, &format!("it is not a report of gpu-guard's: {error}"))
    })?;
    for process in &mut run.processes {
        if process.file.is_empty() {
            process.file = printable(path.display());
        }
        share_out_worker_lines(process);
    }
    Ok(run)
}

fn share_out_worker_lines(process: &mut Process<Saved>) {
    let mut places = FxHashMap::default();
    for saved in &mut process.reports {
        for place in &mut saved.places {
            places.insert((&*saved.report.name, &*place.name), &mut place.worker_lines);
        }
    }
    for line in &process.worker_lines {
        if let Some(lines) = places.get_mut(&(&*line.guard, &*line.place)) {
            lines.push(line.clone());
        }
    }
}

fn judge<'a>(
    traces: impl IntoIterator<Item = (&'a Path, Result<Box<dyn BufRead>, reader::Error>)>,
    left_out: LeftOut,
    selection: Selection,
) -> Result<Value, Error> {
    let mut processes = Vec::new();
    for (file, input) in traces {
        let workers = Some(Default::default());
        let mut views = Views {
            workers,
            ..Views::default()
        };
        let replayed = input.and_then(|it| replay(it, Overrides::default(), &mut views));
        let (mut process, _) = replayed.map_err(|error| unreadable(file, &error))?;
        process.file = file.display().to_string();
        // A comparison shows only the first of a guard's violations.
        for report in &mut process.reports {
            report.violations.truncate(1);
        }
        processes.push(process);
    }
    Ok(json!(Job::new(processes, left_out, selection)))
}

/// The output of `report --json`, or a serialised `Report` or list of them in the form of that.
fn saved(mut input: impl BufRead) -> Result<Value, Error> {
    match input.fill_buf()? {
        [] => return Err("it is empty".into()),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err("it is UTF-16; save it as UTF-8".into()),
        [0xef, 0xbb, 0xbf, ..] => input.consume(3),
        _ => {}
    }
    let json = serde_json::from_reader(BufReader::new(bounded::Json::new(input)));
    let json: Value = json.map_err(|error| match error.is_io() {
        true => std::io::Error::from(error).to_string(),
        false => format!("it is neither a trace nor a report of gpu-guard's: {error}"),
    })?;
    // `json!` would copy the reports.
    let of_one_process = |reports| {
        let mut run = json!({ "processes": [{ "complete": true }] });
        run["processes"][0]["reports"] = reports;
        run
    };
    match json["version"].as_u64() {
        Some(version) if version > JSON_VERSION.into() => Err(format!(
            "it has version {version}, and this gpu-guard reads version {JSON_VERSION}; update gpu-guard"
        )
        .into()),
        _ if json.is_array() => Ok(of_one_process(json)),
        _ if json.get("usage").is_some() => Ok(of_one_process(vec![json].into())),
        _ => Ok(json),
    }
}

/// Names and source lines are printed, and must not reach a terminal as commands.
fn make_printable(json: &mut Value) {
    match json {
        Value::String(text) => *text = printable(text.replace('\t', " ")),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
