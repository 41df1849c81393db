//! A stored trace gives the report that version 0.1.0 gave for it. Fields may have been added since.

use gpu_guard::{Check, KeeperKind, Memory, NoticeKind, Reach, Report, Rule};
use gpu_guard_tests::program::{Said, command, files};
use serde_json::{Value, from_value, json};

use crate::{fixture, items};

/// The fields of a violation whose wording is free to change.
const PROSE: [&str; 3] = ["help", "notes", "warm_up"];

/// Describes each stored value that `now` lacks or has changed. `at` is the path to both.
fn changes(at: &str, stored: &Value, now: Option<&Value>) -> Vec<String> {
    match (stored, now) {
        (Value::Object(stored), Some(Value::Object(now))) => {
            let is_violation = stored.contains_key("check");
            stored
                .iter()
                .filter(|(key, _)| !(is_violation && PROSE.contains(&key.as_str())))
                .flat_map(|(key, value)| changes(&format!("{at}.{key}"), value, now.get(key)))
                .collect()
        }
        (Value::Array(stored), Some(Value::Array(now))) if stored.len() == now.len() => {
            let pairs = stored.iter().zip(now).enumerate();
            pairs
                .flat_map(|(index, (old, new))| changes(&format!("{at}[{index}]"), old, Some(new)))
                .collect()
        }
        (_, Some(now)) if stored == now => Vec::new(),
        (_, Some(now)) => vec![format!("{at} was {stored}, and is {now}")],
        (_, None) => vec![format!("{at} was {stored}, and is missing")],
    }
}

#[test]
fn every_stored_field_keeps_its_value() {
    let reports = files(&fixture("../fixtures/reports/0.1.0"));
    assert_eq!(reports.len(), 8, "the release had eight traces");
    let mut found = Vec::new();
    for report in reports {
        let name = report.file_stem().unwrap().to_str().unwrap();
        let stored = serde_json::from_slice(&std::fs::read(&report).unwrap()).unwrap();
        let arguments = ["report", &format!("{name}.jsonl"), "--json"];
        let now = Said::by(command().current_dir(fixture("")).args(arguments)).json();
        found.extend(changes(name, &stored, Some(&now)));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_comparison_forgives_only_new_fields_and_prose() {
    let stored = json!({"warm_up": 1, "file": null, "sites": [], "violations": [{"check": "a", "help": "b"}]});
    let now =
        json!({"warm_up": 2, "sites": [0], "new": 3, "violations": [{"check": "c", "help": "d"}]});
    let mut found = changes("run", &stored, Some(&now));
    found.sort();
    assert_eq!(
        found,
        [
            "run.file was null, and is missing",
            "run.sites was [], and is [0]",
            r#"run.violations[0].check was "a", and is "c""#,
            "run.warm_up was 1, and is 2",
        ]
    );
}

#[test]
fn the_released_reports_deserialise_with_every_value() {
    for file in files(&fixture("../fixtures/reports/0.1.0")) {
        let run: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        for stored in items(&run["processes"][0]["reports"]) {
            let report: Report = from_value(stored.clone()).unwrap();
            assert_eq!(
                changes("report", stored, Some(&json!(report))),
                [""; 0],
                "{file:?}"
            );
        }
    }
}

/// Traces and JSON reports share these words, so renaming a variant must not change them.
#[test]
fn the_stored_words_keep_their_spelling() {
    macro_rules! assert_read {
        ($($type:ty: $words:literal,)+) => {$(
            for word in $words.split(' ') {
                assert_eq!(json!(from_value::<$type>(json!(word)).unwrap()), word);
            }
        )+};
    }
    assert_read! {
        Rule: "strict no_growth no_leak",
        Check: "allocation growth spike leak peak",
        Reach: "current unguarded all",
        Memory: "device pinned managed heap",
        KeeperKind: "collection cycle forgotten chain",
        NoticeKind: "no_steady_step nothing_watched unjudged_thread no_cupti unused_suppression",
        NoticeKind: "possible_leak over_allowance panicked tracker_replaced growing",
    }
}
