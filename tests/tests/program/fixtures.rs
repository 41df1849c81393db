//! Traces that were recorded once and must be read for good. Each file under `tests/traces` holds
//! the violations that its live guards found, and a replay must find the same.

use std::path::{Path, PathBuf};

use gpu_guard_tests::program::{files, report};
use serde_json::{Value, json};

use crate::{fixture, items, records, violations};

fn traces(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| {
        if path.is_dir() {
            traces(&path)
        } else {
            vec![path]
        }
    };
    files(folder)
        .into_iter()
        .flat_map(within)
        .filter(|file| file.extension().is_some_and(|it| it == "jsonl"))
        .collect()
}

fn verdict(violation: &Value, location: &Value) -> Value {
    json!([
        violation["check"],
        violation["step"],
        violation["bytes"],
        location["file"],
        location["line"]
    ])
}

#[test]
fn every_fixture_replays_to_the_verdicts_that_it_recorded() {
    let traces = traces(&fixture(""));
    assert!(!traces.is_empty());
    for trace in traces {
        let recorded: Vec<Value> = records(&trace, "violation")
            .iter()
            .map(|each| verdict(each, each))
            .collect();
        let said = report(&trace, &["--json"]);
        assert_eq!(
            (said.code, said.stderr.as_str()),
            (i32::from(!recorded.is_empty()), ""),
            "{trace:?}"
        );

        let run = said.json();
        let replayed = violations(&run).into_iter().map(|violation| {
            let frames = violation["sites"][0]["frames"]
                .as_array()
                .into_iter()
                .flatten();
            verdict(
                violation,
                frames
                    .into_iter()
                    .find(|frame| frame["library"].is_null())
                    .unwrap_or(&Value::Null),
            )
        });
        assert_eq!(replayed.collect::<Vec<_>>(), recorded, "{trace:?}");

        let reports = items(&run["processes"][0]["reports"]);
        let has_judged = reports
            .iter()
            .any(|report| report["judged_steps"] != 0 && report["watched"] != json!([]));
        assert!(has_judged, "{trace:?} passes blindly");
        let name = trace.strip_prefix(fixture("")).unwrap().to_string_lossy();
        assert_eq!(
            name.contains("healthy"),
            recorded.is_empty(),
            "{name}: exactly the clean ones are named `healthy`"
        );
    }
}

/// The file has every field of version 1, and every record but `limit`. It is never to be changed.
#[test]
fn version_1_keeps_its_meaning() {
    let run = report(fixture("version-1.jsonl"), &["--json"]).json();
    let process = &run["processes"][0];
    assert_eq!(
        json!([
            process["program"],
            process["host"],
            process["pid"],
            process["rank"]
        ]),
        json!(["train", "node-1", 41, 2])
    );
    assert_eq!(
        process["out_of_memory"],
        json!(["gpu-guard: out of memory on cuda:0"])
    );

    let [strict, lenient] = items(&process["reports"]) else {
        panic!("{run:#}")
    };
    assert_eq!(
        json!([
            strict["name"],
            strict["steps"],
            strict["judged_steps"],
            strict["threads"]
        ]),
        json!(["strict", 3, 2, "all"])
    );
    assert_eq!(
        strict["warm_up"],
        json!({"steps": 1, "allocations": 1, "bytes": 4096})
    );
    assert_eq!(
        strict["allowed"],
        json!([{"reason": "checkpoint", "allocations": 1, "bytes": 9000}])
    );
    assert_eq!(
        strict["notices"],
        json!([{"kind": "unjudged_thread", "message": "a thread is not judged"}])
    );
    assert_eq!(
        strict["watched"],
        json!([{"driver": {"cupti": "13.0"}}, "allocators", "heap"])
    );
    let site = &strict["violations"][0]["sites"][0];
    assert_eq!(
        json!([site["source"], site["threads"]]),
        json!(["    let hidden = alloc(n);", ["loader"]])
    );
    assert!(
        strict["violations"][0]["notes"]
            .to_string()
            .contains("stream capture")
    );
    assert_eq!(
        json!([lenient["rule"], lenient["steps"], lenient["watched"]]),
        json!(["no_growth", 5, ["counters", {"gauge": {"name": "arena"}}]])
    );
}
