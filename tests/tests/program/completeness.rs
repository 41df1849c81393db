//! A report that covers less than the whole job says so.

use std::fs;

use gpu_guard::Guard;
use gpu_guard_tests::block;
use gpu_guard_tests::program::{report, text};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::json;

use crate::{fixture, record, scratch};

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
        report(path, &[&["--json"], options].concat()).json()["complete"] == true
    };

    for (ranks, warning) in [
        ("\"ranks\":3,", "had 3 ranks"),
        ("", "had at least 3 ranks"),
    ] {
        let (first, last) = (write(0, ranks), write(2, ranks));
        let said = report(&first, &["--json", text(&last)]);
        assert_says(&said.stderr, &[warning, "only of ranks 0 and 2"]);
        assert_eq!(said.json()["complete"], false);
        assert_eq!(report(&last, &["--json"]).json()["complete"], false);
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
