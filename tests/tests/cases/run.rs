//! `gpu-guard run`, on programs that start no guard of their own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpu_guard_tests::child::{self, Ran, isolate};
use gpu_guard_tests::program::{self, files, text};
use gpu_guard_tests::verdict::assert_says;

pub fn command(options: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = program::command();
    command.arg("run").args(options).arg("--").arg(program);
    command
}

fn shape(options: &[&str], words: &[&str]) -> Command {
    let mut command = command(options, program::built("shapes"));
    command.args(words).arg("device");
    command
}

/// In the script, `$0` is the program of shapes.
fn script(text: &str) -> Command {
    let mut command = command(&[], "sh");
    command.args(["-c", text]).arg(program::built("shapes"));
    command
}

#[track_caller]
pub fn assert_ends(command: &mut Command, code: i32, phrases: &[&str]) -> Ran {
    let ran = child::run(command);
    assert_eq!(ran.code, Some(code), "{}", ran.stderr);
    assert_says(&ran.stderr, phrases);
    ran
}

const LEAK: [&str; 3] = [
    "a second leaks on cuda:0",
    "// blame: shape",
    "shapes/unmarked.rs:",
];
const HEALTH: [&str; 2] = ["0 violations", "watched: CUDA driver"];

test! {
    #[test]
    fn run_judges_a_program_that_has_no_guard() {
        for name in ["requests", "requests_on_threads", "load_and_requests", "idle_gaps", "slow_tidying", "late_leak"] {
            assert_ends(&mut shape(&[], &[name]), 0, &HEALTH);
            let ran = assert_ends(&mut shape(&[], &[name, "leak"]), 1, &LEAK);
            assert!(!ran.stderr.contains("gpu_guard::") && !ran.stderr.contains("KEEPERS"), "{}", ran.stderr);
        }
    }
}

test! {
    #[test]
    fn run_gives_the_programs_own_status_first_and_2_if_nothing_was_judged() {
        assert_ends(&mut shape(&[], &["requests_and_exit_with_3", "leak"]), 3, &LEAK);
        assert_ends(&mut shape(&[], &["load_and_few_requests"]), 2, &["too little work"]);
        assert_ends(&mut script("true"), 2, &["never started CUDA"]);
        assert_ends(&mut script("exit 7"), 7, &["never started CUDA"]);
        assert_ends(&mut command(&[], "no-such-program"), 2, &["cannot run `no-such-program`"]);
        for (name, value) in [("GPU_GUARD", "off"), ("GPU_GUARD_KEEPERS", "1"), ("GPU_GUARD_PEAK", "much"), ("CUDA_INJECTION64_PATH", "tool.so")] {
            assert_eq!(assert_ends(script("echo ran").env(name, value), 2, &[name]).stdout, "");
        }
        assert_ends(shape(&[], &["one_block"]).env("GPU_GUARD_PEAK", "1 MiB"), 1, &["over the `peak`"]);
    }
}

test! {
    #[test]
    fn run_judges_child_processes_and_passes_on_arguments_and_streams() {
        let family = "$0 few_requests device; $0 requests device; cd /; $0 requests leak device; true";
        assert_ends(&mut script(family), 1, &["a second leaks on cuda:0", "shapes/memory.rs:", "in 1 of 2 processes"]);
        let mut command = script(r#"cat; printf '%s|' "$@"; echo oops >&2; $0 requests device"#);
        let mut child = spawn(command.args(["--html", "a b", ""]));
        child.stdin.take().unwrap().write_all(b"input\n").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(0), &b"input\n--html|a b||"[..]));
        assert!(output.stderr.starts_with(b"oops\n"));
    }
}

fn spawn(command: &mut Command) -> Child {
    // SAFETY: the call is safe after a fork. Under `nohup`, the program would otherwise ignore that signal.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        })
    };
    let command = isolate(command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    command.stderr(Stdio::piped()).spawn().unwrap()
}

/// Whether a process has left a report of a leak in the temporary folder of a run.
fn has_reported(temporary: &Path) -> bool {
    let mut reports = files(temporary).into_iter().flat_map(|it| files(&it));
    reports.any(|it| {
        it.extension().is_some() && std::fs::read_to_string(it).is_ok_and(|it| it.contains("leaks"))
    })
}

test! {
    #[test]
    fn a_run_that_is_killed_still_gets_its_report() {
        for (signal, is_for_the_program) in [(libc::SIGTERM, false), (libc::SIGHUP, false), (libc::SIGKILL, true)] {
            let temporary = tempfile::tempdir().unwrap();
            let mut child = spawn(script("echo $$; exec $0 requests_and_wait leak device").env("TMPDIR", temporary.path()));
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            let program: i32 = lines.next().unwrap().parse().unwrap();
            assert_eq!(lines.next().unwrap(), "served");
            let start = Instant::now();
            while !has_reported(temporary.path()) && start.elapsed() < Duration::from_secs(30) {
                std::thread::sleep(Duration::from_millis(20));
            }
            // SAFETY: both processes are this test's.
            unsafe { libc::kill(if is_for_the_program { program } else { child.id() as i32 }, signal) };
            let output = child.wait_with_output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(128 + signal), "{stderr}");
            assert_says(&stderr, &LEAK);
            assert!(files(temporary.path()).is_empty());
        }
    }
}

test! {
    #[test]
    fn run_writes_the_trace_and_the_page() {
        let folder = tempfile::tempdir().unwrap();
        let (traces, page) = (folder.path().join("traces"), folder.path().join("page.html"));
        assert_ends(&mut shape(&["--trace", text(&traces)], &["requests", "leak"]), 1, &LEAK);
        let said = program::report(&traces, &[]);
        assert_eq!(said.code, 1, "{said:#?}");
        assert_says(&said.stdout, &LEAK);
        // An earlier run's trace has no part in the page.
        for (words, options) in [(&["requests"][..], &["--trace", text(&traces)][..]), (&["requests", "leak"], &[])] {
            let leaks = words.len() == 2;
            assert_ends(&mut shape(&[options, &["--html", text(&page)]].concat(), words), leaks.into(), &[]);
            assert_eq!(std::fs::read_to_string(&page).unwrap().contains("a second leaks"), leaks);
        }
    }
}

/// Builds `server.cu` with a compiler, and judges it.
pub fn assert_judges_cpp(compiler: &mut Command) {
    let folder = tempfile::tempdir().unwrap();
    let (source, built) = (
        folder.path().join("server.cu"),
        folder.path().join("server"),
    );
    std::fs::write(&source, include_str!("../../fixtures/programs/server.cu")).unwrap();
    let ran = child::run(
        compiler
            .arg("-g")
            .arg(&source)
            .args(["-ldl", "-o"])
            .arg(&built),
    );
    assert!(ran.succeeded(), "{}", ran.stderr);
    for name in ["requests", "pool"] {
        assert_ends(command(&[], &built).arg(name), 0, &HEALTH);
        let phrases = [
            "a second leaks on cuda:0",
            "// blame: buffer",
            "Buffer::Buffer",
            "server::Cache::remember",
        ];
        let ran = assert_ends(command(&[], &built).args([name, "leak"]), 1, &phrases);
        assert!(!ran.stderr.contains("_ZN"), "{}", ran.stderr);
    }
}
