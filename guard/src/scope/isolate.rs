//! `#[guarded_test]`: runs a test in a process of its own.
//!
//! The test starts its own binary again, filtered to itself. The child leaves its outcome in a
//! folder that the parent names, since a filter that matches nothing also exits 0.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio, Termination};
use std::{env, thread};

use super::run::Guarded;
use super::{context, core};
use crate::config::environment;
use crate::report::text::{Painted, Palette};
use crate::report::verdicts::notices;
use crate::sync::Lock;
use crate::{NoticeKind, Report, Violation};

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

/// What the child has learnt of its guards.
struct Child {
    folder: PathBuf,
    guards: usize,
    blind: Vec<String>,
    /// The same, of guards that a panic ended.
    blind_in_panic: Vec<String>,
    unraised: Vec<String>,
}

static CHILD: Lock<Option<Child>> = Lock::new(None);

pub fn isolated<R: Termination>(path: &str, expect: Expect, body: fn() -> R) {
    // libtest names the thread after the test, also where another macro has made the test.
    let thread = thread::current();
    let by_path = path.split_once("::").map_or(path, |(_, name)| name);
    let name = thread
        .name()
        .filter(|&name| name != "main")
        .unwrap_or(by_path);
    let folder = env::var_os(FOLDER).filter(|_| env::var_os(TEST).is_some_and(|test| test == name));
    let is_child = CHILD.lock().is_some();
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
    let (blind, blind_in_panic, unraised) = Default::default();
    *CHILD.lock() = Some(Child {
        folder: folder.clone(),
        guards: 0,
        blind,
        blind_in_panic,
        unraised,
    });
    context::with(|context| context.leads = true);
    let (mut outcome, mut message) = run(body);
    core::end_all();
    if let Some(child) = CHILD.lock().as_mut() {
        if child.guards == 0 {
            child.blind.push(notices::no_guard(name).message);
        }
        if !message.starts_with("gpu-guard:") {
            child.blind.append(&mut child.blind_in_panic);
        }
        let would_pass = matches!(
            (outcome, expect),
            (Outcome::Passed, _) | (Outcome::Panicked, Expect::Panic)
        );
        if let (Outcome::Passed, Some(report)) = (outcome, child.unraised.first()) {
            eprintln!("{report}");
            (outcome, message) = (Outcome::Panicked, report.clone());
        } else if let (true, Some(blind)) = (would_pass, child.blind.first()) {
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

/// Hands a warning to the parent, which shows it even if the test passes. False outside a child.
pub(super) fn relay(text: &str) -> bool {
    CHILD.lock().as_ref().is_some_and(|child| {
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(child.folder.join(WARNINGS));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .is_ok()
    })
}

pub(super) fn guard_ended(report: &Report) {
    if let Some(child) = CHILD.lock().as_mut() {
        child.guards += 1;
        let notices = report.notices.iter();
        let mut notices = notices.filter(|notice| {
            matches!(
                notice.kind,
                NoticeKind::NoSteadyStep | NoticeKind::NothingWatched
            )
        });
        let blind = if thread::panicking() {
            &mut child.blind_in_panic
        } else {
            &mut child.blind
        };
        if blind.is_empty() {
            blind.extend(notices.next().map(|notice| notice.message.clone()));
        }
    }
}

/// Fails the test for violations that were only printed, because their guard ended where it cannot panic.
pub(super) fn could_not_panic(violations: &[Violation]) {
    if let Some(child) = CHILD.lock().as_mut() {
        child
            .unraised
            .push(Painted(violations, Palette::Plain).to_string());
    }
}
