//! What `gpu-guard report` prints for the stored traces, pinned whole.

use gpu_guard_tests::program::{Said, command};
use gpu_guard_tests::snapshot::assert_matches;

use crate::fixture;

fn replayed(trace: &str, options: &[&str]) -> String {
    let mut command = command();
    command.current_dir(fixture("")).arg("report");
    let said = Said::by(command.arg(format!("{trace}.jsonl")).args(options));
    assert_eq!(said.stderr, "");
    said.stdout
}

#[test]
fn as_text() {
    for trace in [
        "burn-leak",
        "candle-healthy",
        "candle-keep-loss",
        "cublas-cache-miss",
        "cublas-leak",
        "version-1",
    ] {
        assert_matches(&format!("replay-{trace}.txt"), &replayed(trace, &[]));
    }
}

#[test]
fn under_another_rule() {
    let text = replayed(
        "candle-keep-loss",
        &["--rule", "no_leak", "--allow-incomplete"],
    );
    assert_matches("replay-candle-keep-loss-no-leak.txt", &text);
}

#[test]
fn as_json() {
    assert_matches("replay-version-1.json", &replayed("version-1", &["--json"]));
}
