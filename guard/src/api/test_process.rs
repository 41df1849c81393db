//! `#[guarded_test]`: runs a test in a process of its own.
//!
//! The test starts its own binary again, filtered to itself. The child leaves its outcome in a
//! folder that the parent names, since a filter that matches nothing also exits 0.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio, Termination};
use std::{env, fs, thread};

use crate::config::{environment, keepers};
use crate::report::notices;
use crate::runtime::process::harness;
use crate::runtime::process::test_log::{TEST_LOG, TestLog};
use crate::runtime::run::exit;
use crate::runtime::run::lifetime::Guarded;

const TEST: &str = "GPU_GUARD_CHILD_TEST";
const FOLDER: &str = "GPU_GUARD_CHILD_FOLDER";
const WARNINGS: &str = "warnings";

/// Ends what libtest prints in the child before the test starts.
const START: &str = "-- gpu-guard: the test starts --";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Pass,
    /// The test has `#[should_panic]`.
    Panic,
}

/// Each is stored as a file of its name that holds the message.
#[derive(Clone, Copy, Debug)]
enum Outcome {
    Passed,
    Panicked,
    /// A failure that must not satisfy `#[should_panic]`.
    Failed,
}

pub fn in_test_process<R: Termination>(path: &str, expect: Expect, body: fn() -> R) {
    // libtest names the thread after the test, also where another macro has made the test.
    let thread = thread::current();
    let by_path = path.split_once("::").map_or(path, |(_, name)| name);
    let name = thread
        .name()
        .filter(|&name| name != "main")
        .unwrap_or(by_path);
    let folder = env::var_os(FOLDER).filter(|_| env::var_os(TEST).is_some_and(|test| test == name));
    let is_child = TEST_LOG.lock().is_some();
    let (outcome, message) = match folder {
        _ if is_child || environment::is_off() => run(body),
        Some(folder) => child(name, folder.into(), expect, body),
        None => parent(name).unwrap_or_else(|error| {
            (
                Outcome::Failed,
                format!("gpu-guard: cannot run `{name}` in a process of its own: {error}"),
            )
        }),
    };
    match (outcome, expect) {
        (Outcome::Passed, _) => {}
        (Outcome::Panicked, _) => panic::resume_unwind(Box::new(message)),
        (Outcome::Failed, Expect::Pass) => panic::panic_any(message),
        // Not panicking is how such a test fails.
        (Outcome::Failed, Expect::Panic) => eprintln!("{message}"),
    }
}

fn run<R: Termination>(body: fn() -> R) -> (Outcome, String) {
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        let _guarded = Guarded::enter();
        body().report()
    }));
    match result {
        Ok(ExitCode::SUCCESS) => (Outcome::Passed, String::new()),
        Ok(_) => (Outcome::Failed, "the test returned an error".to_owned()),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
            (
                Outcome::Panicked,
                text.unwrap_or("a panic whose payload is not text")
                    .to_owned(),
            )
        }
    }
}

fn child<R: Termination>(name: &str, folder: PathBuf, expect: Expect, body: fn() -> R) -> ! {
    println!("{START}");
    *TEST_LOG.lock() = Some(TestLog {
        warnings: folder.join(WARNINGS),
        ..TestLog::default()
    });
    harness::enter_guarded_test();
    let (mut outcome, mut message) = run(body);
    exit::end_all_guards();
    if let Some(log) = TEST_LOG.lock().as_mut() {
        let unguarded = (log.guards.is_empty()).then(|| notices::no_guard(name).message);
        let blind = log.guards.values().flatten();
        let blind = blind.filter(|it| !(it.is_in_panic && message.starts_with("gpu-guard:")));
        let blind = blind
            .min_by_key(|it| it.is_in_panic)
            .map(|it| it.cause.clone())
            .or(unguarded);
        let would_pass = matches!(
            (outcome, expect),
            (Outcome::Passed, _) | (Outcome::Panicked, Expect::Panic)
        );
        if let (Outcome::Passed, Some(report)) = (outcome, &log.unraised) {
            eprintln!("{report}");
            (outcome, message) = (Outcome::Panicked, report.clone());
        } else if let (true, Some(blind)) = (would_pass, blind) {
            (outcome, message) = (
                Outcome::Failed,
                format!("gpu-guard: this test would pass blind: {blind}"),
            );
        }
    }
    let _ = io::stdout().flush();
    let written = fs::write(folder.join(format!("{outcome:?}")), message);
    std::process::exit(i32::from(written.is_err()))
}

fn parent(name: &str) -> io::Result<(Outcome, String)> {
    let folder = tempfile::Builder::new().prefix("gpu-guard-").tempdir()?;
    let mut child = Command::new(env::current_exe()?)
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .env(TEST, name)
        .env(FOLDER, folder.path())
        .env(
            &*keepers::TEST_PARENT.to_string_lossy(),
            std::process::id().to_string(),
        )
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // The print macros put the output where libtest wants this test's.
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let started = thread::scope(|scope| {
        scope.spawn(|| lines(stderr).for_each(|line| eprintln!("{line}")));
        let mut lines = lines(stdout);
        let started = lines.any(|line| line.ends_with(START));
        lines.for_each(|line| println!("{line}"));
        started
    });
    let status = child.wait()?;
    let read = |file: &str| fs::read_to_string(Path::new(folder.path()).join(file)).ok();
    io::stderr().write_all(read(WARNINGS).unwrap_or_default().as_bytes())?;
    let mut outcomes = [Outcome::Passed, Outcome::Panicked, Outcome::Failed].into_iter();
    let left = outcomes.find_map(|outcome| Some((outcome, read(&format!("{outcome:?}"))?)));
    left.filter(|_| status.success()).ok_or_else(|| {
        let when = if started {
            "before the test had ended"
        } else {
            "without running the test"
        };
        io::Error::other(format!("the process stopped {when} ({status})"))
    })
}

fn lines(pipe: Option<impl Read>) -> impl Iterator<Item = String> {
    let lines = pipe
        .into_iter()
        .flat_map(|pipe| BufReader::new(pipe).split(b'\n'));
    lines
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}
