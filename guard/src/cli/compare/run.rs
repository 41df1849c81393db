//! One side of a comparison. Traces are turned into the JSON of `report --json` first, so that they
//! compare exactly as their saved report would.

use std::collections::BTreeSet;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cli::inputs::{self, names_the_format, open, unreadable};
use crate::cli::output::Error;
use crate::cli::trace::merge::{JSON_VERSION, Job, LeftOut, Selection};
use crate::cli::trace::reader;
use crate::cli::trace::replay::{Overrides, Views, replay};
use crate::model::{Frame, Layer, Place, TrackerName};
use crate::report::text::printable;

/// What is `None` here and below is missing from the reports of version 0.1.0.
#[derive(Deserialize)]
pub(super) struct Run {
    #[serde(default)]
    pub warnings: Vec<String>,
    pub processes: Vec<Process>,
}

#[derive(Deserialize)]
pub(super) struct Process {
    #[serde(default)]
    pub file: String,
    pub rank: Option<u32>,
    pub complete: bool,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub reports: Vec<Report>,
}

#[derive(Deserialize)]
pub(super) struct Report {
    pub name: String,
    pub steps: u64,
    pub steady_steps: Option<u64>,
    pub usage: Vec<Usage>,
    pub violations: Vec<IgnoredAny>,
    watched: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct Usage {
    pub place: SavedPlace,
    pub live: u64,
    pub peak: u64,
    pub kept: Option<u64>,
    pub allocations: Option<u64>,
    pub sites: Option<Vec<Site>>,
}

/// Its words stay as they were saved, so that the places of a later gpu-guard compare too.
#[derive(Deserialize)]
pub(super) struct SavedPlace {
    pub memory: String,
    pub device: Option<u16>,
    pub layer: Value,
}

#[derive(Deserialize)]
pub(super) struct Site {
    pub at_peak: u64,
    pub kept: u64,
    pub allocations: u64,
    #[serde(deserialize_with = "frames")]
    pub frames: Vec<Frame>,
    pub source: Option<String>,
}

fn frames<'de, D: serde::Deserializer<'de>>(saved: D) -> Result<Vec<Frame>, D::Error> {
    #[derive(Deserialize)]
    #[serde(remote = "Frame")]
    struct Fields {
        function: String,
        file: Option<PathBuf>,
        line: Option<u32>,
        column: Option<u32>,
        library: Option<String>,
    }
    #[derive(Deserialize)]
    struct Saved(#[serde(with = "Fields")] Frame);

    Ok(Vec::<Saved>::deserialize(saved)?
        .into_iter()
        .map(|it| it.0)
        .collect())
}

impl Run {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut json = if path.is_dir() {
            let (files, left_out) = inputs::files(&[path.to_owned()], None, &[])?;
            let inputs = files.iter().map(|file| (file.as_path(), open(file)));
            judge(inputs, left_out, Selection::All)?
        } else {
            let mut input = open(path).map_err(|error| unreadable(path, &error))?;
            match names_the_format(&mut input) {
                true => judge([(path, Ok(input))], LeftOut::default(), Selection::File)?,
                false => saved(input).map_err(|cause| unreadable(path, &*cause))?,
            }
        };
        make_printable(&mut json);
        Self::deserialize(json).map_err(|error| {
            let cause = format!("it is not a report of gpu-guard's: {error}");
            unreadable(path, &*Error::from(cause))
        })
    }

    /// The run's own warnings, and then each trace's.
    pub fn all_warnings(&self) -> impl Iterator<Item = String> {
        let of_traces = self.processes.iter().flat_map(|process| {
            process
                .warnings
                .iter()
                .map(|it| format!("{}: {it}", process.file))
        });
        self.warnings.iter().cloned().chain(of_traces)
    }
}

fn judge<'a>(
    traces: impl IntoIterator<Item = (&'a Path, Result<Box<dyn BufRead>, reader::Error>)>,
    left_out: LeftOut,
    selection: Selection,
) -> Result<Value, Error> {
    let mut processes = Vec::new();
    for (file, input) in traces {
        let replayed = input.and_then(|it| replay(it, Overrides::default(), &mut Views::default()));
        let (mut process, _) = replayed.map_err(|error| unreadable(file, &error))?;
        process.file = file.display().to_string();
        // All that counts of the violations is whether there were any.
        process
            .reports
            .iter_mut()
            .for_each(|it| it.violations.truncate(1));
        processes.push(process);
    }
    Ok(serde_json::to_value(Job::new(
        processes, left_out, selection,
    ))?)
}

/// The output of `report --json`, or a serialised `Report` or list of them in the form of that.
fn saved(mut input: impl BufRead) -> Result<Value, Error> {
    match input.fill_buf()? {
        [] => return Err("it is empty".into()),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err("it is UTF-16; save it as UTF-8".into()),
        [0xef, 0xbb, 0xbf, ..] => input.consume(3),
        _ => {}
    }
    let json: Value = serde_json::from_reader(input).map_err(|error| {
        format!("it is neither a trace nor the output of `gpu-guard report --json`: {error}")
    })?;
    let of_one_process =
        |reports| json!({ "processes": [{ "complete": true, "reports": reports }] });
    match json["version"].as_u64() {
        Some(version) if version > JSON_VERSION.into() => Err(format!(
            "it has version {version}, and this gpu-guard reads version {JSON_VERSION}; update gpu-guard"
        )
        .into()),
        _ if json.is_array() => Ok(of_one_process(json)),
        _ if json.get("usage").is_some() => Ok(of_one_process(json!([json]))),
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

impl Report {
    /// The kinds of source that it watched. A program may take up or drop gpu-guard's allocators
    /// without hiding anything, so those are left out.
    pub fn sources(&self) -> BTreeSet<&str> {
        let kinds = self.watched.iter().map(|source| variant(source).0);
        kinds.filter(|&kind| kind != "allocators").collect()
    }
}

/// The name and content of an enum's serialised variant.
fn variant(json: &Value) -> (&str, &Value) {
    match json.as_object().and_then(|fields| fields.iter().next()) {
        Some((name, content)) => (name, content),
        None => (json.as_str().unwrap_or_default(), &Value::Null),
    }
}

impl SavedPlace {
    /// `None` if this gpu-guard does not know it.
    pub fn known(&self) -> Option<Place> {
        let layer = match variant(&self.layer) {
            ("held", _) => Layer::Held,
            ("lent", _) => Layer::Lent,
            ("counters", _) => Layer::Counters,
            ("gauge", number) => Layer::Gauge(number.as_u64()?.try_into().ok()?),
            ("graphs", _) => Layer::Graphs,
            ("executable_graphs", _) => Layer::ExecutableGraphs,
            ("tracker", name) => Layer::Tracker(TrackerName::new(name.as_str()?)),
            _ => return None,
        };
        let (memory, device) = (self.memory.parse().ok()?, self.device);
        Some(Place {
            memory,
            device,
            layer,
        })
    }

    pub fn name(&self) -> String {
        let unknown = || format!("{} memory ({})", self.memory, self.layer);
        self.known().map_or_else(unknown, |place| place.to_string())
    }
}
