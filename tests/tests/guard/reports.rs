//! The text of a report, its colour, its JSON and its `tracing` events.

use std::process::Command;
use std::sync::{Arc, Mutex};

use gpu_guard::{Guard, Report, Rule};
use gpu_guard_tests::block;
use gpu_guard_tests::child::{in_child, run, this_test};
use gpu_guard_tests::verdict::*;

#[inline(never)]
fn forward() -> Vec<u8> {
    block!(4 * MIB)
}

fn report() -> Report {
    let guard = collecting(Rule::Strict).name("train").build();
    (0..3).for_each(|_| guard.step(|| drop(forward())));
    guard.finish()
}

#[test]
fn it_reads_like_a_compiler_error() {
    let ran = in_child(&[], || eprintln!("{}", report().violations[0]));
    let lines: Vec<&str> = ran.stderr.lines().collect();
    assert_eq!(
        lines[0],
        "gpu-guard: 4.00 MiB allocated on the heap in steady state (`train`, step 2)"
    );
    assert!(
        lines[1].starts_with("  --> ") && lines[1].ends_with("tests/guard/reports.rs:13:5"),
        "{}",
        ran.stderr
    );
    let middle = [
        "   |",
        "13 |     block!(4 * MIB)",
        "   |     ^^^^^^ 4.00 MiB allocated here",
        "   |",
        "   = warm-up: 1 step, 1 allocation, 4.00 MiB; this line allocated 4.00 MiB there too, and freed it",
        "   = help: keep the buffer across steps or take it from a pool; if per-step allocation is intended,",
        "           use `rule = \"no_growth\"` for fixed shapes, or `rule = \"no_leak\"` for any",
        "backtrace:",
    ];
    assert_eq!(lines[2..10], middle);
    assert!(
        lines[10].starts_with("   0: guard::reports::forward "),
        "{}",
        ran.stderr
    );
    let [.., folded, watched, threads] = lines[..] else {
        unreachable!()
    };
    assert!(
        folded.contains(" frames in std")
            && folded.ends_with("folded; RUST_BACKTRACE=full shows them)")
    );
    assert_eq!(watched, "watched: the heap (blocks of 4 KiB or more)");
    assert_eq!(threads, "threads: the step's own, and adopted workers");
}

#[test]
fn a_loop_panics_at_its_attribute_and_lists_each_other_line_once() {
    #[gpu_guard::guarded]
    fn train() {
        println!("reports.rs:{}:", line!() + 1);
        #[gpu_guard::steady_state]
        for _ in 0..2 {
            block!(MIB);
            forward();
            forward();
        }
    }
    let ran = in_child(&[], train);
    assert_says(
        &ran.stderr,
        &[ran
            .stdout
            .lines()
            .find(|line| line.starts_with("reports.rs"))
            .unwrap()],
    );
    assert_says(
        &ran.stderr,
        &["also in this step: 4.00 MiB", "reports.rs:13 (2 times)"],
    );
}

#[test]
fn a_full_backtrace_folds_nothing() {
    let ran = in_child(&[("RUST_BACKTRACE", "full")], || eprintln!("{}", report()));
    assert!(
        !ran.stderr.contains("folded") && ran.stderr.contains("library/alloc/src"),
        "{}",
        ran.stderr
    );
}

#[test]
#[ignore = "needs util-linux's script, for a terminal"]
fn colour_is_for_a_terminal_without_no_color_and_never_in_the_payload() {
    let piped = in_child(&[], || {
        #[gpu_guard::steady_state(warmup = 0)]
        fn step() {
            forward();
        }
        let payload = panic_of(step);
        assert!(payload.starts_with("gpu-guard:") && !payload.contains('\x1b'));
    });
    assert!(
        piped.succeeded() && !piped.stderr.contains('\x1b'),
        "{piped:#?}"
    );
    for (no_color, coloured) in [("", true), ("1", false)] {
        let test = format!(
            "{} {} --color never",
            std::env::current_exe().unwrap().display(),
            this_test().join(" ")
        );
        let variables = [
            (gpu_guard_tests::child::ROLE, "1"),
            ("TERM", "xterm"),
            ("NO_COLOR", no_color),
        ];
        let ran = run(Command::new("script")
            .args(["-qec", &test, "/dev/null"])
            .envs(variables));
        assert!(
            ran.succeeded()
                && ran.stdout.contains("allocated here")
                && ran.stdout.contains(concat!("panicked at ", file!())),
            "{ran:#?}"
        );
        assert_eq!(
            ran.stdout.contains("\x1b[1;31mgpu-guard:"),
            coloured,
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn it_serialises_to_json() {
    let json = serde_json::to_value(report()).unwrap();
    let violation = &json["violations"][0];
    assert_eq!(
        (&json["rule"], &violation["check"]),
        (&"strict".into(), &"allocation".into())
    );
    assert_eq!(
        (&violation["bytes"], &violation["count"]),
        (&(4 * MIB).into(), &2.into())
    );
    assert_eq!(
        violation["place"],
        serde_json::json!({ "memory": "heap", "layer": "held" })
    );
}

#[test]
fn a_warnings_event_spells_its_kind_as_json_does() {
    let ran = in_child(&[], || {
        let subscriber = OnEvent(|fields| println!("{fields}"));
        tracing::subscriber::with_default(subscriber, || drop(Guard::builder().build()));
    });
    assert_says(&ran.stdout, &["WARN gpu_guard", "kind=no_steady_step"]);
}

/// Calls a function with each event's fields, as `name=value` words.
pub struct OnEvent<F>(pub F);

impl<F: Fn(String) + 'static> tracing::Subscriber for OnEvent<F> {
    fn event(&self, event: &tracing::Event<'_>) {
        let mut fields = format!("{} {}", event.metadata().level(), event.metadata().target());
        event.record(
            &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                fields += &format!(" {field}={value:?}");
            },
        );
        self.0(fields);
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::span::Id {
        tracing::span::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::span::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::span::Id, _: &tracing::span::Id) {}
    fn enter(&self, _: &tracing::span::Id) {}
    fn exit(&self, _: &tracing::span::Id) {}
}

/// It has a process of its own because `tracing` caches which events have a subscriber.
#[gpu_guard::guarded_test]
fn phases_and_violations_are_tracing_events() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let sink = events.clone();
    tracing::subscriber::with_default(
        OnEvent(move |event| sink.lock().unwrap().push(event)),
        report,
    );
    let events = events.lock().unwrap();
    let [started, steady, violation, ended] = &events[..] else {
        panic!("{events:#?}")
    };
    assert_says(
        started,
        &[
            "INFO gpu_guard",
            "guard=\"train\" phase=\"warm_up\" rule=strict",
        ],
    );
    assert_says(steady, &["phase=\"steady\"", "steps=1"]);
    assert_says(
        violation,
        &[
            "ERROR gpu_guard",
            "check=allocation step=2 bytes=4194304 memory=heap",
            "line=13",
        ],
    );
    assert_says(ended, &["phase=\"ended\"", "steps=3"]);
}

/// It has a process of its own because every guard lists the process's trackers.
#[gpu_guard::guarded_test]
fn it_reads_back_from_json() {
    let tracker = gpu_guard::Tracker::new("arena");
    let (place, guard) = (tracker.device(1), collecting(Rule::NoLeak).build());
    for id in 0..20 {
        guard.step(|| {
            gpu_guard::allow("checkpoint", forward);
            tracker.allocated_with_label(id, MIB as u64, place, "logits");
        });
    }
    for written in [guard.finish(), report()] {
        let json = serde_json::to_string(&written).unwrap();
        let read: Report = serde_json::from_str(&json).unwrap();
        assert_eq!(read.violations.len(), 1);
        assert_eq!(read.violations, written.violations);
        assert_eq!(read.to_string(), written.to_string());
        assert_eq!(serde_json::to_string(&read).unwrap(), json);
    }
}
