//! `gpu-guard compare`.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_guard::{Guard, Rule};
use gpu_guard_tests::block;
use gpu_guard_tests::program::{Said, command, files, report, text};
use gpu_guard_tests::verdict::{KIB, MIB, assert_says};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::folders::gzip;
use crate::{Recorded, fixture, items, record, scratch};

pub fn compare(old: impl AsRef<Path>, new: impl AsRef<Path>, options: &[&str]) -> Said {
    Said::by(
        command()
            .arg("compare")
            .args([old.as_ref(), new.as_ref()])
            .args(options),
    )
}

/// A loop with a peak of 20 MiB and 203 allocations a step, after a change to its code.
fn train(change: &str) -> Recorded {
    record(&[("CHANGE", change)], || {
        let change = std::env::var("CHANGE").unwrap();
        let (guard, mut kept) = (Guard::builder().rule(Rule::NoLeak).build(), None);
        for _ in 0..if change == "longer" { 30 } else { 16 } {
            guard.step(|| {
                (0..200).for_each(|_| drop(block!(4 * KIB)));
                if change == "allocation" {
                    block!(4 * KIB); // one more
                }
                let _input = block!(4 * MIB);
                let _copy = (change == "temporary").then(|| block!(2 * MIB)); // a tenth
                let _hidden = block!(if change == "smaller" { MIB } else { 6 * MIB });
                let output = block!(10 * MIB); // the output
                kept = (change == "kept").then_some(output);
            });
        }
        drop(kept);
        eprint!("{}", serde_json::to_string(&guard.finish()).unwrap());
    })
}

struct Saved(TempDir);

impl Saved {
    fn new() -> Self {
        Self(scratch())
    }

    fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let file = self.0.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, bytes).unwrap();
        file
    }

    fn baseline(&self, trace: &Path) -> PathBuf {
        let file = self.0.path().join("committed.json");
        let said = report(trace, &["--baseline", text(&file)]);
        assert!(said.code < 2, "{said:#?}");
        file
    }
}

pub fn regressed(place: &Value) -> Vec<&str> {
    let figures = items(&place["figures"])
        .iter()
        .filter(|it| it["regressed"] == true);
    figures.map(|it| it["figure"].as_str().unwrap()).collect()
}

#[test]
fn two_runs_are_equal_in_every_form() {
    let (old, new, saved) = (train(""), train(""), Saved::new());
    let equal = compare(old.file(), new.file(), &[]);
    assert_eq!((equal.code, equal.stderr.as_str()), (0, ""));
    assert_says(
        &equal.stdout,
        &[
            "unchanged",
            "peak 20.0 MiB 20.0 MiB =",
            "a step 203 203 =",
            "no regression",
        ],
    );

    let json = report(old.file(), &["--json"]).stdout;
    for baseline in [
        old.folder.path().to_owned(),
        saved.file("trace.gz", gzip(&fs::read(old.file()).unwrap())),
        saved.file("baseline.json", &json),
        saved.baseline(&old.file()),
        saved.file(
            "windows.json",
            format!("\u{feff}{}", json.replace('\n', "\r\n")),
        ),
        saved.file("baseline.json.gz", gzip(json.as_bytes())),
        saved.file("report.json", &old.ran.stderr),
        saved.file("reports.json", format!("[{}]", old.ran.stderr)),
    ] {
        assert_eq!(compare(&baseline, new.file(), &[]), equal, "{baseline:?}");
        assert_eq!(compare(new.file(), &baseline, &[]), equal, "{baseline:?}");
    }
    let longer = compare(old.file(), train("longer").file(), &["--tolerance", "0"]);
    assert_eq!(longer.code, 0);
    assert_says(
        &longer.stdout,
        &["unchanged", "ran 30 steps, and 16 in the old run"],
    );
}

/// The trace of the same program, in another folder and with lines added above all of its own.
fn moved(trace: &Path) -> String {
    let lines = fs::read_to_string(trace).unwrap();
    let lines = lines.lines().map(|line| {
        let mut record: Value = serde_json::from_str(line).unwrap();
        if let Some(frame) = record.get_mut("frame").filter(|it| it["line"].is_u64()) {
            frame["line"] = json!(frame["line"].as_u64().unwrap() + 2);
            frame["file"] = json!(
                frame["file"]
                    .as_str()
                    .unwrap()
                    .replace(env!("CARGO_MANIFEST_DIR"), "/ci")
            );
        }
        if let Some(guard) = record.get_mut("guard") {
            guard["name"] = json!(format!("{}0", guard["name"].as_str().unwrap()));
        }
        format!("{record}\n")
    });
    lines.collect()
}

#[test]
fn moved_lines_and_folders_do_not_count() {
    let (old, saved) = (train(""), Saved::new());
    let new = saved.file("new", moved(&old.file()));
    for baseline in [old.file(), saved.baseline(&old.file())] {
        assert_all_sites_pair(compare(baseline, &new, &["--json"]));
    }
}

#[track_caller]
fn assert_all_sites_pair(said: Said) {
    assert_eq!(json!([said.code, said.json()["notes"]]), json!([0, []]));
    let sites = said.json()["places"][0]["sites"].take();
    assert_eq!(items(&sites).len(), 4);
    for site in items(&sites) {
        assert_eq!(site["presence"], "both");
        assert!(
            items(&site["figures"])
                .iter()
                .all(|it| it["old"] == it["new"]),
            "{site}"
        );
    }
}

#[test]
fn a_regression_fails_and_names_its_site() {
    let (old, saved) = (train(""), Saved::new());
    for (change, figures, source) in [
        ("temporary", &["peak", "allocations"][..], "// a tenth"),
        ("allocation", &["allocations"], "// one more"),
        ("kept", &["peak", "kept"], "// the output"),
    ] {
        let new = saved.file(change, moved(&train(change).file()));
        let said = compare(old.file(), &new, &["--json"]);
        assert_eq!(
            json!([said.code, said.json()["verdict"]]),
            json!([1, "regressed"])
        );
        let place = &said.json()["places"][0];
        assert_eq!(regressed(place), figures);
        assert_says(&place["sites"][0]["source"], &[source]);
        for format in [&[][..], &["--markdown"]] {
            let said = compare(old.file(), &new, format);
            assert_eq!(
                (said.code, said.stdout.matches("compare.rs:").count()),
                (1, 2),
                "{said:#?}"
            );
            assert_says(
                &said.stdout,
                &[place["sites"][0]["name"].as_str().unwrap(), "has regressed"],
            );
        }
    }
}

#[test]
fn the_tolerance_decides_and_an_improvement_passes() {
    let (old, new) = (train(""), train("temporary"));
    for (tolerances, code) in [
        (&["10%"][..], 0),
        (&["9.9%"], 1),
        (&["2MiB"], 1),
        (&["2MiB", "allocations=1"], 0),
        (&["50%", "peak=1MiB"], 1),
        (&["10"], 2),
    ] {
        let options: Vec<_> = tolerances
            .iter()
            .flat_map(|it| ["--tolerance", it])
            .collect();
        assert_eq!(
            compare(old.file(), new.file(), &options).code,
            code,
            "{tolerances:?}"
        );
    }
    let better = compare(old.file(), train("smaller").file(), &[]);
    assert_eq!(better.code, 0);
    assert_says(&better.stdout, &["-5.00 MiB (-25.0%)", "_hidden"]);
}

#[test]
fn ranks_compare_one_by_one_on_whichever_gpu_and_a_missing_one_does_not_pass() {
    let saved = Saved::new();
    let rank = |run: &str, rank: u32, trace: &str, device: u32| {
        let trace = fs::read_to_string(fixture(&format!("candle-{trace}.jsonl"))).unwrap();
        let trace = trace.replacen('{', &format!("{{\"rank\":{rank},"), 1);
        let trace = trace.replace("device:0", &format!("device:{device}"));
        saved
            .file(&format!("{run}/{rank}.jsonl"), trace)
            .parent()
            .unwrap()
            .to_owned()
    };
    let old = [0, 1].map(|number| rank("old", number, "healthy", number));
    let new = rank("new", 0, "healthy", 4);
    let said = compare(&old[0], &new, &[]);
    assert_eq!(said.code, 2);
    assert_says(&said.stderr, &["the new run lacks", "of rank 1"]);

    rank("new", 1, "healthy", 5);
    assert_eq!(compare(&old[0], &new, &[]).code, 0);
    rank("new", 1, "keep-loss", 5);
    let places = compare(&old[0], &new, &["--json"]).json()["places"].take();
    let verdicts = items(&places)
        .iter()
        .filter(|it| it["place"] != "the heap")
        .map(|it| json!([it["rank"], it["place"], it["regressed"]]));
    assert_eq!(
        verdicts.collect::<Value>(),
        json!([[1, "cuda:5", true], [0, "cuda:4", false]])
    );
}

#[test]
fn a_run_that_stopped_early_or_saw_less_does_not_pass() {
    let (healthy, saved) = (fixture("cublas-healthy.jsonl"), Saved::new());
    let whole = fs::read_to_string(&healthy).unwrap();
    let without = |kinds: &[&str]| -> String {
        let lines = whole.split_inclusive('\n');
        lines
            .filter(|line| !kinds.iter().any(|kind| line[2..].starts_with(kind)))
            .collect()
    };
    let exit = |record: &str| whole.replace("{\"exit\":{}}", record);
    let first_steps = &whole[..whole.find("{\"begin\":{\"guard\":1,\"step\":5,").unwrap()];
    let signal = "{\"exit\":{\"signal\":15}}";
    assert_eq!(
        compare(&healthy, saved.file("new", exit(signal)), &[]).code,
        0
    );
    for (trace, gap) in [
        (
            fs::read_to_string(fixture("cublas-leak.jsonl")).unwrap(),
            "ran 2 steps, and 8 in the old run",
        ),
        (
            exit("{\"exit\":{\"status\":1}}"),
            "holds only part of its run",
        ),
        (
            whole.replace("{\"finish\":{", "{\"finish\":{\"panicking\":true,"),
            "holds only part of its run",
        ),
        (format!("{first_steps}{signal}"), "signal 15 stopped it"),
        (without(&["exit"]), "holds only part of its run"),
        (
            without(&["watched", "alloc", "free"]),
            "watched the driver in the old run",
        ),
    ] {
        let said = compare(
            &healthy,
            saved.file("new", trace),
            &["--json", "--allow-violations"],
        );
        assert_eq!(
            json!([said.code, said.json()["verdict"]]),
            json!([2, "incomplete"])
        );
        assert_says(&said.stderr, &[gap]);
    }
}

#[test]
fn reports_of_the_release_compare_in_what_they_have() {
    let released = |name: &str| fixture(&format!("../fixtures/reports/0.1.0/{name}.json"));
    for saved in files(released("any").parent().unwrap()) {
        let trace = fixture(&format!("{}.jsonl", saved.file_stem().unwrap().display()));
        for (old, new) in [(&saved, &saved), (&saved, &trace), (&trace, &saved)] {
            let said = compare(old, new, &["--tolerance", "0", "--allow-violations"]);
            assert_eq!(said.code, 0, "{said:#?}");
            assert_says(&said.stdout, &["unchanged", "0.1.0, which saved no sites"]);
        }
    }
    let said = compare(
        released("candle-healthy"),
        released("candle-keep-loss"),
        &["--json"],
    );
    assert_eq!(said.code, 1);
    assert_eq!(regressed(&said.json()["places"][0])[0], "peak");
}

#[test]
fn what_is_no_run_is_refused_by_name() {
    let (healthy, saved) = (fixture("cublas-healthy.jsonl"), Saved::new());
    let json = report(&healthy, &["--json"]).stdout;
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (b"step,loss\n", "neither a trace nor"),
        (b"\xff\xfe{\0", "UTF-16"),
        (b"{\"loss\": 1}", "missing field `processes`"),
        (&json.as_bytes()[..300], "EOF while parsing"),
        (
            json.replacen("\"version\": 1", "\"version\": 2", 1)
                .as_bytes(),
            "it has version 2",
        ),
    ] {
        let said = compare(saved.file("base.json", bytes), &healthy, &[]);
        assert_eq!((said.code, said.stdout.as_str()), (2, ""));
        assert_says(&said.stderr, &["base.json: ", cause]);
    }
    assert_eq!(
        compare(saved.file("none.json", "[]"), &healthy, &[]).code,
        2
    );
}

#[test]
fn names_and_lines_stay_text() {
    let (saved, text) = (Saved::new(), "a|b`<img src=x>\x1b[2J\n# c");
    let [old, new] = [2, 3].map(|sites| {
        let file = saved.file(&format!("{sites}.jsonl"), "");
        let trace = gpu_guard_tests::synthetic::Loop {
            steps: 4,
            sites,
            rank: None,
            text,
        };
        trace.write(&file).map(|_| file).unwrap()
    });
    assert!(!compare(&old, &new, &[]).stdout.contains('\x1b'));
    let markdown = compare(&old, &new, &["--markdown"]).stdout;
    assert_says(
        &markdown,
        &["| +4.00 MiB | = | +1 | `src/a\\|b'<img src=x>\\u{1b}[2J\\n# c.rs:3` (new) |"],
    );
    let mut outside_code = markdown.split('`').step_by(2);
    let has_no_tag = |part: &str| !part.replace("\\<", "").contains('<');
    assert!(outside_code.all(has_no_tag), "{markdown}");
}

#[test]
fn the_fields_and_words_of_a_later_version_compare_too() {
    let saved = Saved::new();
    let later = |name: &str, peak: usize| {
        let mut run = report(fixture("cublas-leak.jsonl"), &["--json"]).json();
        let report = &mut run["processes"][0]["reports"][0];
        report["rule"] = json!("no_churn");
        report["threads"] = json!({"named": ["loader"]});
        report["notices"] = json!([{"kind": "fragmented"}]);
        report["violations"] = json!([{"check": "churn"}]);
        report["watched"] = json!([{name: {"version": 2}}]);
        report["handles"] = json!(3);
        report["usage"][0]["place"] = json!({"memory": "fabric", "layer": {"remainder": 1}});
        report["usage"][0]["peak"] = json!(peak);
        saved.file(&format!("{name}-{peak}.json"), run.to_string())
    };
    let old = later("nvml", MIB);
    assert_says(
        &compare(&old, &old, &[]).stdout,
        &["the check \"churn\" failed"],
    );
    let said = compare(&old, later("nvml", 2 * MIB), &["--allow-violations"]);
    assert_eq!(said.code, 1, "{said:#?}");
    assert_says(
        &said.stdout,
        &[r#"on fabric memory ({"remainder":1}): regressed"#],
    );
    assert_says(
        &compare(&old, later("malloc", MIB), &["--allow-violations"]).stderr,
        &["watched the nvml in the old run"],
    );
}

#[test]
fn a_violation_fails_even_if_the_baseline_has_it_too() {
    let (leak, saved) = (fixture("candle-keep-loss.jsonl"), Saved::new());
    let baseline = saved.baseline(&leak);
    let json = saved.file("report.json", report(&leak, &["--json"]).stdout);
    for (new, violation) in [
        (&leak, "violation: `train`: memory grew by"),
        (&json, "violation: `train`: memory grew by"),
        (&baseline, "committed.json records"),
    ] {
        let said = compare(&baseline, new, &[]);
        assert_eq!(said.code, 1, "{said:#?}");
        assert_says(&said.stdout, &["the new run has a violation", violation]);
    }
    assert_eq!(compare(&baseline, &json, &["--allow-violations"]).code, 0);
}

#[test]
fn a_folder_with_a_trace_too_few_or_too_many_does_not_pass() {
    let (healthy, saved) = (fixture("cublas-healthy.jsonl"), Saved::new());
    let trace = fs::read_to_string(&healthy).unwrap();
    let earlier = saved.file("new/earlier.jsonl", &trace);
    let folder = earlier.parent().unwrap();
    assert_eq!(compare(&healthy, folder, &[]).code, 0);

    let archive = saved.file("new/node2.zip", b"PK\x03\x04....");
    let json = saved.file("new.json", report(folder, &["--json"]).stdout);
    for new in [folder, &json] {
        let said = compare(&healthy, new, &[]);
        assert_eq!(said.code, 2);
        assert_says(
            &said.stderr,
            &["1 file that may hold a trace could not be read"],
        );
    }
    fs::remove_file(archive).unwrap();

    let larger = saved.file("new/later.jsonl", trace.replace("\"size\":", "\"size\":4"));
    assert_eq!(compare(&healthy, larger, &[]).code, 1);
    let said = compare(&healthy, folder, &[]);
    assert_eq!(said.code, 2);
    assert_says(
        &said.stderr,
        &["ran in 2 processes, and in 1 in the old run"],
    );
}

#[test]
fn a_baseline_tells_nothing_of_its_machine_and_is_only_of_a_complete_run() {
    let saved = Saved::new();
    let sample = fs::read_to_string(fixture("version-1.jsonl")).unwrap();
    let on = |machine: &str| {
        let trace = sample
            .replace(",\"rank\":2,\"ranks\":4", "")
            .replace("node-1", machine)
            .replace("/app/", &format!("/home/{machine}/app/"))
            .replace(
                "\"lenient\"",
                &format!("\"/home/{machine}/app/src/main.rs:9\""),
            )
            .replace(
                "a thread is not judged",
                &format!("/home/{machine}/gpu-guard.toml"),
            );
        saved.file(&format!("{machine}.jsonl"), trace)
    };
    let baseline = saved.baseline(&on("laptop"));
    let content = fs::read_to_string(&baseline).unwrap();
    assert!(
        !content.contains("laptop") && !content.contains("\"/"),
        "{content}"
    );
    assert_says(&content, &["\"app/src/model.rs\"", "\"app/src/main.rs:9\""]);

    let said = compare(&baseline, on("runner"), &["--json", "--allow-violations"]);
    assert_eq!(said.code, 0, "{said:#?}");
    let places = said.json()["places"].take();
    let sites: Vec<_> = items(&places)
        .iter()
        .flat_map(|it| items(&it["sites"]))
        .collect();
    assert!(
        sites.len() > 3 && sites.iter().all(|it| it["presence"] == "both"),
        "{places:#}"
    );

    let killed = saved.file("killed", sample.replace("{\"exit\":{}}", ""));
    assert_says(
        &report(killed, &["--baseline", text(&baseline)]).stderr,
        &["is not written"],
    );
    assert_eq!(fs::read_to_string(&baseline).unwrap(), content);
}
