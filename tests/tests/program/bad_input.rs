//! Traces as kills, editors and mistakes leave them.

use std::fs::{self, File};
use std::process::Stdio;

use gpu_guard_tests::program::{Said, command, report, text};
use gpu_guard_tests::verdict::assert_says;

use crate::{fixture, scratch};

fn sample() -> String {
    fs::read_to_string(fixture("version-1.jsonl")).unwrap()
}

fn report_of(bytes: impl AsRef<[u8]>) -> Said {
    report_with(bytes, &[])
}

/// The report of a file `t.jsonl` that holds these bytes.
pub fn report_with(bytes: impl AsRef<[u8]>, options: &[&str]) -> Said {
    let folder = scratch();
    fs::write(folder.path().join("t.jsonl"), bytes).unwrap();
    Said::by(
        command()
            .args(["report", "t.jsonl"])
            .args(options)
            .current_dir(folder.path()),
    )
}

#[track_caller]
fn is_refused(said: Said, phrase: &str) {
    assert_eq!((said.code, said.stdout.as_str()), (2, ""), "{said:#?}");
    assert_says(&said.stderr, &[phrase]);
    assert!(said.stderr.len() < 600, "{said:#?}");
}

#[test]
fn line_ends_a_bom_and_blank_lines_change_nothing() {
    let (plain, sample) = (report_of(sample()), sample());
    assert_eq!((plain.code, plain.stderr.as_str()), (1, ""));
    for variant in [
        sample.replace('\n', "\r\n"),
        format!("\u{feff}{sample}"),
        format!("\u{feff}\r\n\n{}\n", sample.replace('\n', " \r\n\t\r\n")),
        sample.trim_end().to_owned(),
        sample.replace("\"size\":", "\"new_field\": [1], \"size\" : "),
    ] {
        assert_eq!(report_of(variant), plain);
    }
}

#[test]
fn a_trace_that_is_cut_in_a_line_opens_with_a_warning() {
    let sample = sample();
    let cut = &sample[..sample.find("2.00 KiB").unwrap()];
    for ending in ["", "\r\n\n", "\0\0\0\0"] {
        let said = report_of(format!("{cut}{ending}"));
        assert_eq!(said.code, 1, "{said:#?}");
        assert_says(&said.stdout, &["2.00 KiB allocated on cuda:0"]);
        assert_says(&said.stderr, &["warning: t.jsonl: line 23 is cut short"]);
    }
    assert_eq!(
        report_of([cut.as_bytes(), &"é".as_bytes()[..1]].concat()).code,
        1
    );
}

#[test]
fn a_newer_version_is_refused_whatever_else_its_header_holds() {
    let newer = sample()
        .replace("\"version\":1", "\"version\":2")
        .replace("\"pid\":41", "\"pid\":{}");
    is_refused(
        report_of(&newer),
        "t.jsonl: it has format version 2, and this gpu-guard reads version 1",
    );

    let folder = scratch();
    fs::write(folder.path().join("old.jsonl"), sample()).unwrap();
    fs::write(folder.path().join("new.jsonl"), newer).unwrap();
    is_refused(
        report(folder.path(), &[]),
        "new.jsonl: it has format version 2",
    );
}

#[test]
fn a_record_of_a_later_gpu_guard_is_skipped_with_a_warning() {
    let said =
        report_of(sample().replace("{\"rearm\"", "{\"weather\":{\"sunny\":true}}\n{\"rearm\""));
    assert_eq!(said.stdout, report_of(sample()).stdout);
    assert_says(&said.stderr, &["skipped 1 record", "`weather`"]);
}

#[test]
fn a_rule_check_place_or_source_of_a_later_gpu_guard_is_passed_over_with_a_warning() {
    let long = "disk".repeat(999);
    let growth = "memory grew by 1.46 KiB";
    // Each with what must still be said of the violations that depend on it.
    for (known, unknown, kind, said_still) in [
        (
            "no_growth",
            "no_rain",
            "rule",
            format!("as recorded by rank 2 (train, process 41 on node-1): gpu-guard: {growth}"),
        ),
        (
            "growth",
            "rain",
            "check",
            format!("node-1): gpu-guard: {growth}"),
        ),
        (
            "device:0/lent",
            "cloud:0",
            "place",
            format!("node-1): gpu-guard: {growth}"),
        ),
        ("pinned", &long, "place", format!("{growth} in a pool")),
        (
            "counters",
            "radar",
            "source",
            "watched: the gauge `arena`".to_owned(),
        ),
        (
            "gauge",
            "radar",
            "source",
            "watched: the counters of the CUDA driver's pool threads".to_owned(),
        ),
    ] {
        let trace = sample().replace(&format!("\"{known}\""), &format!("\"{unknown}\""));
        let said = report_of(trace);
        assert_eq!(
            (said.code, said.stderr.lines().count()),
            (1, 1),
            "{said:#?}"
        );
        assert_says(
            &said.stderr,
            &[&format!("does not know the {kind} `"), &unknown[..4]],
        );
        assert!(said.stderr.len() < 300, "{said:#?}");
        assert_says(
            &said.stdout,
            &["2.00 KiB allocated on cuda:0 in steady state", &said_still],
        );
    }
}

#[test]
fn a_run_that_could_not_all_be_judged_again_is_incomplete() {
    let whole = sample().replace(",\"rank\":2,\"ranks\":4", "");
    let is_complete = |trace: &str| {
        let folder = scratch();
        fs::write(folder.path().join("t.jsonl"), trace).unwrap();
        report(folder.path(), &["--json"]).json()["complete"] == true
    };
    assert!(is_complete(&whole) && is_complete(&whole.replace("\"counters\"", "\"radar\"")));
    for known in ["\"no_growth\"", "\"growth\"", "\"pinned\""] {
        assert!(!is_complete(&whole.replace(known, "\"rain\"")), "{known}");
    }
}

#[test]
fn files_of_other_kinds_are_refused() {
    let utf16: Vec<u8> = "\u{feff}{}"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (bytes, phrase) in [
        (&b""[..], "it is empty"),
        (b"step,loss\n1,0.5\n", "not a gpu-guard trace"),
        (b"{\"loss\":0.5}\n", "not a gpu-guard trace"),
        (
            b"{\"format\":\"other\",\"version\":9}\n",
            "not a gpu-guard trace",
        ),
        (b"\x80\x02}q\x00", "not a gpu-guard trace"),
        (b"\x1f\x8b\x08", "compressed"),
        (&utf16, "UTF-16"),
        (sample().replace('\n', "\r").as_bytes(), "CR alone"),
        (&sample().as_bytes()[..40], "stops within its header"),
    ] {
        is_refused(report_of(bytes), phrase);
    }
    is_refused(
        report("no-such-trace.jsonl", &[]),
        "cannot read no-such-trace.jsonl: No such file",
    );
    is_refused(report(scratch().path(), &[]), "holds no trace");
    let nested = scratch();
    fs::create_dir(nested.path().join("node-1")).unwrap();
    is_refused(report(nested.path(), &[]), "holds no trace");
}

#[test]
#[cfg(unix)]
fn an_endless_file_is_refused_without_reading_it() {
    is_refused(report("/dev/zero", &[]), "not a gpu-guard trace");
}

#[test]
fn a_line_past_the_limit_is_refused() {
    let long = |bytes| sample().replacen("\n", &format!("\n{}", " ".repeat(bytes)), 1);
    is_refused(report_of(long(1 << 20)), "line 2 is longer than 1.00 MiB");
    assert_eq!(report_of(long((1 << 20) - 100)).code, 1);
}

#[test]
fn damage_within_a_trace_names_its_line() {
    let without = |start: &str| -> String {
        sample()
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(start))
            .collect()
    };
    for (damaged, phrase) in [
        (
            sample().replace("\"size\":4096", "\"size\":-1"),
            "line 10: invalid value: integer `-1`",
        ),
        (
            sample().replace(
                "\"size\":4096",
                &format!("\"size\":\"{}\"", "big".repeat(999)),
            ),
            "line 10: invalid type",
        ),
        (
            sample().replace("\"us\":20}}", "\"us\":"),
            "line 10: EOF while parsing",
        ),
        (
            without("{\"guard\":{\"id\":1"),
            "line 8: guard 1 is not running",
        ),
        (
            without("{\"alloc\":{\"block\":2"),
            "line 16: block 2 is freed but not live",
        ),
        (
            without("{\"frame\":{\"id\":2"),
            "line 5: frame 2 is not defined",
        ),
        (sample().repeat(2), "another trace starts here"),
    ] {
        is_refused(report_of(damaged), phrase);
    }
}

#[test]
fn bad_options_are_errors_and_not_violations() {
    let trace = fixture("version-1.jsonl");
    is_refused(
        report(&trace, &["--rule", "lax"]),
        "expected one of `strict`, `no_growth`",
    );
    is_refused(
        report(&trace, &["--threshold", "1,5 GB"]),
        "the comma is ambiguous",
    );
    is_refused(report(&trace, &["--threshold", "-1"]), "cannot be negative");
    assert_eq!(
        report(&trace, &["--html", text(&trace.join("page.html"))]).code,
        2
    );
}

#[test]
fn an_output_never_replaces_a_trace() {
    let folder = scratch();
    let trace = folder.path().join("t.jsonl");
    fs::write(&trace, sample()).unwrap();
    for option in ["--html", "--snapshot"] {
        is_refused(
            report(fixture("version-1.jsonl"), &[option, text(&trace)]),
            "would be overwritten",
        );
    }
    assert_eq!(fs::read_to_string(trace).unwrap(), sample());
}

#[test]
fn it_reads_stdin_and_keeps_its_verdict_when_nobody_reads_on() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let stdin = File::open(fixture("version-1.jsonl")).unwrap();
    let said = Said::by(
        command()
            .args(["report", "-"])
            .stdin(stdin)
            .stdout(Stdio::from(writer)),
    );
    assert_eq!((said.code, said.stderr.as_str()), (1, ""));
}
