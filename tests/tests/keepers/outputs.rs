//! Keepers in the trace, the JSON and the page.

use std::fs;

use gpu_guard::Rule;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::program::{files, report, text};
use gpu_guard_tests::verdict::{KIB, assert_says};

use crate::{ON, collecting};

const SECRET: &str = "a patient's record";

/// Records a leak, and checks that a replay tells it as the live guard did.
fn assert_replays(rule: Rule, steps: usize) {
    let folder = tempfile::tempdir().unwrap();
    let traces = folder.path().join("traces");
    let ran = in_child(&[ON, ("GPU_GUARD_TRACE", text(&traces))], || {
        let guard = collecting(rule).threshold(64 * KIB as u64).build();
        let mut kept = Vec::new();
        for _ in 0..steps {
            guard.step(|| {
                let record = SECRET.repeat(4 * KIB);
                kept.push((SECRET.to_owned(), record)); // keeps: records
            });
        }
        eprint!("{}", guard.finish().violations[0]);
    });
    assert_says(
        &ran.stderr,
        &["// keeps: records", "keeps something from each"],
    );

    let page = folder.path().join("page.html");
    let said = report(&traces, &["--html", text(&page)]);
    assert!(
        said.stdout.contains(&ran.stderr),
        "{said:#?}\n{}",
        ran.stderr
    );
    let page = fs::read_to_string(page).unwrap();
    assert_says(&page, &["keeps: records", "keeps something from each"]);

    let json = report(&traces, &["--json"]);
    let keeper = &json.json()["processes"][0]["reports"][0]["violations"][0]["keepers"][0];
    assert_eq!(keeper["kind"], "collection", "{}", json.stdout);
    assert_says(&keeper["source"], &["// keeps: records"]);

    let trace = fs::read_to_string(&files(&traces)[0]).unwrap();
    for output in [ran.stderr, said.stdout, page, json.stdout, trace] {
        assert!(!output.contains("patient"), "{output}");
    }
}

#[test]
fn a_leak_at_the_guards_end() {
    assert_replays(Rule::NoLeak, 40);
}

#[test]
fn growth_at_a_steps_end() {
    assert_replays(Rule::NoGrowth, 6);
}

#[test]
fn a_warning_in_mid_run() {
    let traces = tempfile::tempdir().unwrap();
    let ran = in_child(&[ON, ("GPU_GUARD_TRACE", text(traces.path()))], || {
        let (guard, mut kept) = (collecting(Rule::NoLeak).build(), Vec::new());
        for _ in 0..1024 {
            guard.step(|| kept.push(vec![1u8; 4 * KIB]));
        }
    });
    let first = ran.stderr.lines().next().unwrap();
    let warning = first.strip_prefix("gpu-guard: warning: ").unwrap();
    assert_says(
        &warning,
        &["has gained 4.00 KiB", "keeps something from each"],
    );
    assert_says(&report(traces.path(), &[]).stdout, &[warning]);
}
