//! One report of several processes.

use gpu_guard::{Guard, OnViolation, Rule};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::program::{files, report, text};
use gpu_guard_tests::verdict::{MIB, assert_says};

use crate::{items, scratch};

#[test]
fn what_ranks_share_is_said_once_and_the_faulty_ones_are_named() {
    let folder = scratch();
    let launch = |rank: &str, leaks: &str| {
        let torchrun = [("RANK", rank), ("LOCAL_RANK", "0"), ("WORLD_SIZE", "6")];
        let variables = [("GPU_GUARD_TRACE", text(folder.path())), ("LEAKS", leaks)];
        let ran = in_child(&[&torchrun[..], &variables].concat(), || {
            let guard = Guard::builder()
                .name("train")
                .rule(Rule::NoGrowth)
                .on_violation(OnViolation::Warn)
                .build();
            let (leaks, mut kept) = (std::env::var("LEAKS").unwrap() == "yes", Vec::new());
            (0..4)
                .for_each(|_| guard.step(|| kept.extend(Some(block!(2 * MIB)).filter(|_| leaks))));
        });
        assert!(ran.succeeded(), "{ran:#?}");
    };
    for (rank, leaks) in [
        ("4", "yes"),
        ("0", "no"),
        ("1", "no"),
        ("2", "no"),
        ("3", "yes"),
    ] {
        launch(rank, leaks);
    }
    std::fs::write(folder.path().join("metrics.jsonl"), "{\"loss\": 0.5}\n").unwrap();
    std::fs::write(folder.path().join("notes.txt"), "").unwrap();

    let said = report(folder.path(), &[]);
    assert_eq!(said.code, 1);
    assert_eq!(
        said.stdout.matches("backtrace:").count(),
        1,
        "{}",
        said.stdout
    );
    assert_says(
        &said.stdout,
        &[
            "ranks 3 and 4: gpu-guard: memory grew by 2.00 MiB",
            "ranks 0-2: gpu-guard: `train`: 0 violations in 4 steps",
            "gpu-guard: 4 violations in 2 of 5 processes: ranks 3 and 4",
        ],
    );
    assert_says(
        &said.stderr,
        &[
            "metrics.jsonl is left out",
            "had 6 ranks, and there are traces only of ranks 0-4",
        ],
    );

    let run = report(folder.path(), &["--json", text(&files(folder.path())[2])]).json();
    let ranks: Vec<_> = items(&run["processes"])
        .iter()
        .map(|process| &process["rank"])
        .collect();
    assert_eq!(ranks, [0, 1, 2, 3, 4]);

    assert_eq!(report(folder.path(), &["--rank", "1"]).code, 2);
    std::fs::remove_file(folder.path().join("metrics.jsonl")).unwrap();
    assert_eq!(report(folder.path(), &["--rank", "1"]).code, 0);
    assert_says(
        &report(folder.path(), &["--rank", "3"]).stdout,
        &["2 violations in rank 3 ("],
    );
    let absent = report(folder.path(), &["--rank", "5"]);
    assert!(
        absent.code == 2 && absent.stderr.contains("no trace of rank 5"),
        "{absent:#?}"
    );

    launch("0", "no");
    assert_says(
        &report(folder.path(), &[]).stderr,
        &["may be from more than one run"],
    );
}
