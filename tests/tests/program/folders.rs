//! A folder gives up every trace in it, and says what else it holds.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use gpu_guard_tests::program::{Said, report, text};
use gpu_guard_tests::verdict::assert_says;
use serde_json::json;

use crate::{fixture, scratch};

fn leak() -> Vec<u8> {
    fs::read(fixture("cublas-leak.jsonl")).unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// The report of a folder that holds these files beside a healthy trace.
fn report_with(files: &[(&str, &[u8])]) -> Said {
    let folder = scratch();
    fs::copy(
        fixture("cublas-healthy.jsonl"),
        folder.path().join("a.jsonl"),
    )
    .unwrap();
    for (name, bytes) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
    report(folder.path(), &["--json"])
}

#[test]
fn a_trace_is_read_whatever_its_name_depth_or_packing() {
    let leak = leak();
    let expected = report_with(&[("b.jsonl", &leak)]).json()["violations"].take();
    let in_two_members = [gzip(&leak[..500]), gzip(&leak[500..])].concat();
    for file in [
        ("b.jsonl.gz", &gzip(&leak)[..]),
        ("b.jsonl", &in_two_members),
        ("b.jsonl.txt", &leak),
        (".b", &leak),
        ("node2/b.jsonl", &leak),
        ("run/node2/B.JSONL.GZ", &gzip(&leak)),
    ] {
        let said = report_with(&[file]);
        assert_eq!((said.code, said.stderr.as_str()), (1, ""), "{}", file.0);
        let run = said.json();
        assert_eq!(
            json!([run["violations"], run["complete"]]),
            json!([expected, true])
        );
    }
    let both = report_with(&[("b.jsonl", &leak), ("b.jsonl.gz", &gzip(&leak))]);
    assert_eq!(both.json()["violations"], expected);
    assert_says(&both.stderr, &["b.jsonl.gz is left out: the same trace"]);
}

#[test]
fn any_other_file_gets_a_warning_and_one_that_may_be_a_trace_makes_the_run_incomplete() {
    let after_a_title = [b"job 7 starts\n", &leak()[..]].concat();
    for (name, bytes, is_complete) in [
        ("train.log", &b"loss 0.5\n"[..], true),
        ("empty.jsonl", b"", false),
        ("node2.zst", b"\x28\xb5\x2f\xfd....", false),
        ("node2.zip", b"PK\x03\x04....", false),
        ("broken.gz", b"\x1f\x8b\x08", false),
        ("stdout.txt", &after_a_title, false),
        ("node2.tgz", &gzip(&after_a_title), false),
    ] {
        let said = report_with(&[(name, bytes)]);
        assert_says(&said.stderr, &[&format!("{name} is left out: ")]);
        assert_eq!(said.json()["complete"], is_complete, "{name}");
        assert_eq!(said.code, if is_complete { 0 } else { 2 }, "{name}");
    }
}

#[test]
fn a_gzip_file_that_is_cut_short_is_read_as_far_as_it_goes() {
    let packed = gzip(&leak());
    let said = report_with(&[("b.jsonl.gz", &packed[..packed.len() - 40])]);
    assert_eq!((said.code, &said.json()["complete"]), (1, &json!(false)));
}

#[test]
#[cfg(unix)]
fn links_are_followed_once_and_the_commands_own_page_needs_no_warning() {
    use std::os::unix::fs::symlink;

    let (folder, elsewhere) = (scratch(), scratch());
    fs::write(elsewhere.path().join("b.jsonl"), leak()).unwrap();
    for (link, target) in [
        ("node2", elsewhere.path()),
        ("latest", elsewhere.path()),
        ("here", folder.path()),
    ] {
        symlink(target, folder.path().join(link)).unwrap();
    }
    let page = folder.path().join("page.html");
    for _ in 0..2 {
        let said = report(folder.path(), &["--html", text(&page)]);
        assert_eq!(said, report(fixture("cublas-leak.jsonl"), &[]));
    }
    symlink("/no/such/mount", folder.path().join("node3")).unwrap();
    let said = report(folder.path(), &["--json"]);
    assert_says(&said.stderr, &["node3 is left out: No such file"]);
    assert_eq!(said.json()["complete"], false);
}
