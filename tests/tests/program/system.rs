//! `usage` and `doctor`, in what holds with a GPU or without.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use gpu_guard::Size;
use gpu_guard::system::{self, UsageError};
use gpu_guard_tests::program::{Said, command, gpu_guard};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::Value;

use crate::items;

/// A shell and its child, which last until stdin is closed. Returns the child's id too.
fn family() -> (Child, u32) {
    let script = "sh -c 'echo $$; read line'; true";
    let mut shell = Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let child = BufReader::new(shell.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    (shell, child.parse().unwrap())
}

#[test]
fn usage_lists_descendants_once_and_adds_them_up() {
    let (mut shell, child) = family();
    let usage = gpu_guard(&[
        "usage",
        "--json",
        "--pids",
        &format!("{child}, {}", shell.id()),
        &child.to_string(),
    ])
    .json();
    let table = gpu_guard(&["usage", "--pids", &shell.id().to_string()]);
    shell.wait().unwrap();

    let processes = items(&usage["processes"]);
    assert_eq!(
        processes
            .iter()
            .map(|process| &process["pid"])
            .collect::<Vec<_>>(),
        [shell.id(), child]
    );
    let resident: Vec<u64> = processes
        .iter()
        .map(|process| process["resident"].as_u64().unwrap())
        .collect();
    assert!(resident.iter().all(|&bytes| bytes > 0));
    assert_eq!(usage["totals"]["resident"], resident.iter().sum::<u64>());
    assert_eq!(table.code, 0);
    assert_says(
        &table.stdout,
        &[
            "host:",
            "PID PROCESS RESIDENT",
            &format!("{child} sh"),
            "total",
        ],
    );
}

#[test]
fn resident_memory_is_what_was_touched_and_threads_are_no_processes() {
    let touched = std::hint::black_box(vec![1u8; 96 * MIB]);
    let usage = system::usage(&[std::process::id()]).unwrap();
    drop(touched);
    let own = usage.processes[0].resident.unwrap();
    assert!(Size::mib(96) < own && own < usage.host.total, "{usage}");
    let thread = std::fs::read_link("/proc/thread-self").unwrap();
    let thread: u32 = thread
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        usage.processes[1..]
            .iter()
            .all(|process| process.pid != thread),
        "{usage}"
    );
}

#[test]
fn watch_prints_a_line_each_time_until_the_process_ends() {
    let (mut shell, _) = family();
    let arguments = [
        "usage",
        "--json",
        "--watch",
        "0.01",
        "--pids",
        &shell.id().to_string(),
    ];
    let mut watch = command()
        .args(arguments)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    for _ in 0..3 {
        let line = lines.next().expect("a measurement");
        assert_eq!(
            serde_json::from_str::<Value>(&line.unwrap()).unwrap()["processes"][0]["pid"],
            shell.id()
        );
    }
    shell.wait().unwrap();
    lines.for_each(drop);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_bad_id_or_interval_is_an_error() {
    assert_eq!(
        system::usage(&[u32::MAX]),
        Err(UsageError::NoSuchProcess(u32::MAX))
    );
    for (option, value, phrase) in [
        (
            "--pids",
            "4294967295",
            "no running process has the id 4294967295",
        ),
        ("--pids", "12,abc", "`abc` is not a process id"),
        ("--pids", "", "expected a process id"),
        ("--watch", "0", "a positive number of seconds"),
        ("--watch", "inf", "a positive number of seconds"),
    ] {
        let said = gpu_guard(&["usage", option, value]);
        assert!(said.code == 2 && said.stderr.contains(phrase), "{said:#?}");
    }
}

#[test]
fn doctor_fails_with_a_remedy_where_no_gpu_can_be_used() {
    let doctor = |json: &[&str]| {
        Said::by(
            command()
                .arg("doctor")
                .args(json)
                .env("CUDA_VISIBLE_DEVICES", ""),
        )
    };
    let said = doctor(&["--json"]);
    assert_eq!(said.code, 1);
    let diagnosis = said.json();
    let error = items(&diagnosis["findings"])
        .iter()
        .find(|finding| finding["severity"] == "error")
        .unwrap();
    assert!(
        error["problem"] == "no_driver" || error["problem"] == "device_hidden",
        "{error}"
    );
    assert_says(
        &doctor(&[]).stdout,
        &[&format!("help: {}", error["remedy"].as_str().unwrap())],
    );
}
