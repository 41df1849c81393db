//! A report that covers less than the whole job says so, and does not pass.

use std::fs;

use gpu_guard::{Guard, Rule};
use gpu_guard_tests::block;
use gpu_guard_tests::program::{report, text};
use gpu_guard_tests::verdict::{KIB, MIB, assert_says};
use serde_json::json;

use crate::bad_input::report_with;
use crate::{fixture, record, records, scratch};

#[test]
fn a_run_that_panicked_is_incomplete_under_other_options() {
    for (mode, is_complete) in [("panic", false), ("warn", true)] {
        let recorded = record(&[("GPU_GUARD", mode)], || {
            let guard = Guard::builder().build();
            (0..5).for_each(|_| guard.step(|| drop(block!(2 * MIB))));
        });
        let as_recorded = report(recorded.file(), &["--json"]);
        assert_eq!((as_recorded.code, as_recorded.stderr.as_str()), (1, ""));

        let said = report(recorded.file(), &["--json", "--threshold", "1GiB"]);
        let run = said.json();
        assert_eq!(
            json!([
                run["violations"],
                run["complete"],
                run["processes"][0]["complete"]
            ]),
            json!([0, is_complete, is_complete])
        );
        assert_eq!(said.code, if is_complete { 0 } else { 2 });
        assert_eq!(
            said.stderr.contains("the run stopped at step 2,"),
            !is_complete,
            "{said:#?}"
        );
    }
}

#[test]
fn a_job_is_complete_only_with_all_of_every_rank() {
    let healthy = fs::read_to_string(fixture("cublas-healthy.jsonl")).unwrap();
    let folder = scratch();
    let write = |rank: u32, ranks: &str| {
        let file = folder.path().join(format!("{rank}.jsonl"));
        let header = format!("{{\"rank\":{rank},{ranks}");
        fs::write(&file, healthy.replacen('{', &header, 1)).unwrap();
        file
    };
    let is_complete = |path, options: &[&str]| {
        let said = report(path, &[&["--json"], options].concat());
        let is_complete = said.json()["complete"] == true;
        assert_eq!(said.code, if is_complete { 0 } else { 2 }, "{said:#?}");
        is_complete
    };

    for (ranks, warning) in [
        ("\"ranks\":3,", "had 3 ranks"),
        ("", "had at least 3 ranks"),
    ] {
        let (first, last) = (write(0, ranks), write(2, ranks));
        let said = report(&first, &["--json", text(&last)]);
        assert_says(&said.stderr, &[warning, "only of ranks 0 and 2"]);
        assert_eq!(said.json()["complete"], false);
        let alone = report(&last, &["--json"]);
        assert_eq!(
            json!([alone.code, alone.json()["complete"]]),
            json!([2, false])
        );
        assert_says(&alone.stderr, &[warning, "only of rank 2"]);
        assert!(!is_complete(folder.path(), &[]));
        assert!(is_complete(folder.path(), &["--rank", "2"]));
    }

    let middle = write(1, "");
    assert!(is_complete(folder.path(), &[]));
    assert!(!is_complete(folder.path(), &["--warmup", "1000000"]));

    let stranger = folder.path().join("metrics.jsonl");
    fs::write(&stranger, "{\"loss\": 0.5}\n").unwrap();
    assert!(!is_complete(folder.path(), &[]));
    fs::remove_file(stranger).unwrap();

    let whole = fs::read_to_string(&middle).unwrap();
    fs::write(middle, whole.replace("{\"exit\":{}}\n", "")).unwrap();
    assert!(!is_complete(folder.path(), &[]));
}

#[test]
fn an_incomplete_run_passes_only_if_that_is_allowed() {
    let whole = fs::read_to_string(fixture("cublas-healthy.jsonl")).unwrap();
    let exit = |record: &str| whole.replace("{\"exit\":{}}\n", record);
    let without = |kinds: &[&str]| -> String {
        let is_kept = |line: &&str| !kinds.iter().any(|kind| line[2..].starts_with(kind));
        whole.split_inclusive('\n').filter(is_kept).collect()
    };
    for (trace, cause) in [
        (exit(""), "it was killed"),
        (exit("{\"exi"), "is cut short"),
        (
            exit("{\"limit\":{\"bytes\":32768}}\n{\"exit\":{}}"),
            "reached its limit",
        ),
        (exit("{\"exit\":{\"status\":3}}"), "exited with status 3"),
        (
            whole.replace("device:0", "cloud:0"),
            "does not know the place",
        ),
        (
            without(&["begin", "alloc", "free", "end"]),
            "no step that was judged",
        ),
        (
            without(&["watched", "alloc", "free"]),
            "no memory was watched",
        ),
    ] {
        let said = report_with(&trace, &[]);
        assert_eq!(said.code, 2, "{said:#?}");
        assert_says(
            &said.stderr,
            &[cause, "error: the run is incomplete: t.jsonl"],
        );
        let allowed = report_with(&trace, &["--allow-incomplete"]);
        assert_eq!((allowed.code, allowed.stdout), (0, said.stdout));
    }

    let stopped = report_with(exit("{\"exit\":{\"signal\":15}}"), &["--json"]);
    assert_eq!((stopped.code, stopped.stderr.as_str()), (0, ""));
    assert_eq!(stopped.json()["processes"][0]["signal"], 15);
}

#[test]
fn a_run_that_ends_in_a_panic_of_its_own_is_incomplete() {
    let recorded = record(&[], || {
        let guard = Guard::builder().rule(Rule::NoGrowth).build();
        (0..5).for_each(|_| guard.step(|| drop(block!(MIB))));
        panic!("no more data");
    });
    assert_eq!(records(&recorded.file(), "finish")[0]["panicking"], true);
    let said = report(recorded.file(), &[]);
    assert_eq!(said.code, 2);
    assert_says(&said.stderr, &["a panic of the program's own"]);
}

#[test]
fn the_end_of_a_trace_is_not_the_end_of_its_run() {
    // A cache fills for 300 steps. A trace of 32 KiB is full long before that.
    let run = |limit: &str, cache: &str| {
        record(
            &[
                ("GPU_GUARD_TRACE_LIMIT", limit),
                ("CACHE", cache),
                ("GPU_GUARD", "warn"),
            ],
            || {
                let size: usize = std::env::var("CACHE").unwrap().parse().unwrap();
                let (guard, mut cache) = (Guard::builder().rule(Rule::NoLeak).build(), Vec::new());
                for step in 0..1000 {
                    guard.step(|| cache.extend((step < size).then(|| block!(64 * KIB))));
                }
                guard.finish();
            },
        )
    };
    let full = report(run("32 KiB", "300").file(), &["--json"]);
    assert_eq!(json!([full.code, full.json()["violations"]]), json!([2, 0]));
    assert_eq!(report(run("32 KiB", "1000").file(), &[]).code, 1);

    let whole = fs::read_to_string(run("1 GiB", "300").file()).unwrap();
    assert_eq!(report_with(&whole, &[]).code, 0);
    let killed = &whole[..whole.find("{\"begin\":{\"guard\":1,\"step\":200,").unwrap()];
    let said = report_with(killed, &[]);
    assert_eq!(said.code, 2, "{said:#?}");
    assert_says(
        &said.stderr,
        &["still gaining where the trace stops", "completeness.rs:"],
    );

    // The live guard's verdict stands, though its end is not on record.
    let leak = fs::read_to_string(run("1 GiB", "1000").file()).unwrap();
    assert_eq!(
        report_with(&leak[..leak.find("{\"finish\"").unwrap()], &[]).code,
        1
    );
}
