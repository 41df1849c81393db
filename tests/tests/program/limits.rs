//! The program under limits on its memory, its processor time and the size of its files.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use gpu_guard_tests::program::{self, Said, files, report, text};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::json;

use crate::folders::gzip;
use crate::{fixture, items, scratch};

/// Runs the program with 1 GiB of memory, a minute of processor time and files of a few KiB.
fn limited(arguments: &[&str]) -> Said {
    let limits = "ulimit -v 1048576 && ulimit -t 60 && ulimit -f 8 && trap '' XFSZ";
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{limits} && exec \"$0\" \"$@\"")]);
    Said::by(shell.arg(program::path()).args(arguments))
}

#[test]
fn a_small_file_that_would_fill_the_memory_is_refused() {
    let (folder, healthy) = (scratch(), fixture("cublas-healthy.jsonl"));
    let header = "{\"format\":\"gpu-guard-trace\",\"version\":1}\n";
    let packed = |start: &str, item: &str| {
        let member = gzip(item.repeat(MIB / 4 / item.len()).as_bytes());
        [gzip(start.as_bytes()), member.repeat(4000)].concat()
    };
    let frame = json!({"frame": {"id": 1, "function": "f".repeat(MIB / 2)}});
    let stack = json!({"stack": {"id": 1, "frames": vec![1; 4000]}});
    for (bytes, cause) in [
        (packed("[", "0,"), "over 300 times its size"),
        (
            packed(header, &format!("{:1023}\n", "")),
            "over 300 times its size",
        ),
        (
            format!("[{}", "{\"\":0},".repeat(2_000_000)).into(),
            "more than 512 MiB of memory",
        ),
        (
            format!("{header}{frame}\n{stack}\n").into(),
            "line 3: the names in this stack",
        ),
    ] {
        let file = folder.path().join("base");
        fs::write(&file, bytes).unwrap();
        let said = limited(&["compare", text(&file), text(&healthy)]);
        assert_eq!(said.code, 2, "{said:#?}");
        assert_says(&said.stderr, &["base: ", cause]);
    }
}

#[test]
fn folders_that_link_to_one_another_are_each_read_once() {
    // A path through all of them would have more links than Linux follows.
    const FOLDERS: usize = 45;
    let root = scratch();
    let folder = |number: usize| root.path().join(number.to_string());
    for from in 0..FOLDERS {
        fs::create_dir(folder(from)).unwrap();
        (0..FOLDERS).for_each(|to| symlink(folder(to), folder(from).join(to.to_string())).unwrap());
    }
    fs::copy(fixture("cublas-healthy.jsonl"), folder(7).join("t.jsonl")).unwrap();
    for start in [root.path(), &folder(0), &folder(0).join("1")] {
        let said = limited(&["report", text(start), "--json"]);
        assert_eq!((said.code, said.stderr.as_str()), (0, ""));
        assert_eq!(items(&said.json()["processes"]).len(), 1);
    }
}

#[test]
fn an_output_is_written_whole_or_not_at_all() {
    let (folder, trace) = (scratch(), fixture("candle-healthy.jsonl"));
    let (out, link) = (folder.path().join("out"), folder.path().join("link"));
    let mode = |file: &Path| file.metadata().unwrap().permissions().mode();
    fs::write(&out, "the last one").unwrap();
    let usual = mode(&out);
    symlink("out", &link).unwrap();
    for option in ["--html", "--snapshot"] {
        let said = limited(&["report", text(&trace), option, text(&out)]);
        assert_eq!(said.code, 2);
        assert_says(&said.stderr, &["cannot write", "File too large"]);
        assert_eq!(fs::read_to_string(&out).unwrap(), "the last one");
        assert_eq!(files(folder.path()), [&*link, &*out]);
    }

    fs::set_permissions(&out, PermissionsExt::from_mode(0o640)).unwrap();
    let new = folder.path().join("new");
    let said = report(&trace, &["--html", text(&link), "--snapshot", text(&new)]);
    assert!(said.code == 0 && link.is_symlink(), "{said:#?}");
    assert!(fs::read_to_string(&out).unwrap().ends_with("</html>\n"));
    assert_eq!((mode(&out) & 0o777, mode(&new)), (0o640, usual));
}
