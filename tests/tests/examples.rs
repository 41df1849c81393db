//! The examples that need no GPU, run as the README says.

use std::process::Command;

use gpu_guard_tests::child;

/// Whether it succeeded, and all that it printed.
fn run(example: &str, arguments: &[&str]) -> (bool, String) {
    let ran = child::run(
        Command::new(env!("CARGO"))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
            .args(["run", "--quiet", "--example", example, "--"])
            .args(arguments),
    );
    assert!(ran.stdout.starts_with("running on "), "{ran:#?}");
    (ran.succeeded(), ran.stdout + &ran.stderr)
}

#[test]
fn train_lowers_its_loss() {
    let (passed, text) = run("train", &[]);
    let losses = text.lines().filter_map(|line| line.split_once("loss "));
    let losses: Vec<f32> = losses.map(|(_, loss)| loss.parse().unwrap()).collect();
    assert!(passed && !text.contains("gpu-guard:"), "{text}");
    assert!(losses[losses.len() - 1] < losses[0] / 3.0, "{text}");
}

#[test]
fn train_names_the_line_of_each_planted_fault() {
    for (bug, step, buffer) in [
        ("cache-miss", "step 5)", "hidden"),
        ("leak", "step 2)", "features"),
    ] {
        let (passed, text) = run("train", &["--bug", bug]);
        let line = format!("let mut {buffer} = gpu.alloc");
        assert!(!passed && text.contains(step), "{text}");
        assert!(text.contains("model.rs:") && text.contains(&line), "{text}");
    }
}

#[test]
fn pool_fails_strict_and_then_passes_it() {
    let (passed, text) = run("pool", &[]);
    let (before, after) = text.split_once("through a pool of").unwrap();
    assert!(
        passed && before.contains("gpu-guard: 1.25 MiB allocated"),
        "{text}"
    );
    assert!(
        after.contains(": 0 violations") && after.contains("(0 missed)"),
        "{text}"
    );
}

#[test]
fn compare_caching_passes_unless_a_buffer_is_stale() {
    let (passed, text) = run("compare_caching", &[]);
    assert!(passed && text.contains("values agree"), "{text}");
    let (passed, text) = run("compare_caching", &["--bug", "stale"]);
    assert!(
        !passed && text.contains("caching changes `activity` (record 2"),
        "{text}"
    );
}

#[test]
fn the_server_shows_its_leak_in_its_metrics_and_as_an_event() {
    let metric = |text: &str, name: &str| -> u64 {
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("gpu_guard_{name}")));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok())
            .expect(text)
    };
    let (passed, text) = run("server", &["--requests", "4000"]);
    assert!(passed && !text.contains("gpu-guard:"), "{text}");
    let figures = ["steps_total", "violations_total", "leak_bytes_per_step"];
    assert_eq!(figures.map(|name| metric(&text, name)), [4000, 0, 0]);
    // The load's own last connection may still be open.
    assert!(metric(&text, "in_use_bytes") <= 64 << 10, "{text}");
    assert!(metric(&text, "peak_bytes") >= 60 << 10);

    // One request in ten keeps 32 KiB on average.
    let (passed, text) = run("server", &["--requests", "4000", "--bug", "leak"]);
    assert!(
        passed && (2400..4200).contains(&metric(&text, "leak_bytes_per_step")),
        "{text}"
    );
    let events = text
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let findings: Vec<_> = events.filter(|event| event["level"] != "INFO").collect();
    let [finding] = &findings[..] else {
        panic!("{text}")
    };
    let fields = &finding["fields"];
    assert_eq!(
        (&finding["level"], &fields["kind"]),
        (&"WARN".into(), &"growing".into())
    );
    assert_eq!(metric(&text, "leak_warnings_total"), 1);
    assert_eq!(
        (&fields["guard"], &fields["check"]),
        (&"embed".into(), &"leak".into())
    );
    assert!(
        fields["bytes_per_step"].is_u64() && fields["line"].is_u64(),
        "{fields}"
    );
    assert!(
        fields["file"]
            .as_str()
            .unwrap()
            .ends_with("server/model.rs")
    );
    assert!(
        text.contains("a step leaks on the heap (`embed`, steps "),
        "{text}"
    );
}
