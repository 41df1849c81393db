//! What runs the process: a program's own `main`, or a test harness.

use std::env;
use std::sync::OnceLock;

use crate::sys::memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harness {
    /// No harness: the whole process is one program.
    None,
    /// libtest, which may run other tests at once. A guard must then leave other threads alone.
    Shared,
    /// nextest, which gives each test a process.
    Nextest,
    GuardedTest,
}

static HARNESS: OnceLock<Harness> = OnceLock::new();

/// The first call must come from outside the allocator.
#[inline]
pub(crate) fn get() -> Harness {
    *HARNESS.get_or_init(find)
}

pub(crate) fn is_shared() -> bool {
    get() == Harness::Shared
}

pub(crate) fn enter_guarded_test() {
    HARNESS.get_or_init(|| Harness::GuardedTest);
}

/// Whether this is the name of the main thread, or of the one test that the process runs.
pub(crate) fn is_leading_thread(name: &str) -> bool {
    match get() {
        Harness::None => name == "main",
        Harness::Shared => false,
        Harness::Nextest | Harness::GuardedTest => is_argument(name),
    }
}

fn is_argument(text: &str) -> bool {
    env::args_os().skip(1).any(|argument| argument == text)
}

#[cold]
fn find() -> Harness {
    // libtest runs no test on the main thread.
    if std::thread::current().name() == Some("main") || !has_libtest() {
        return Harness::None;
    }
    let mode = env::var_os("NEXTEST_EXECUTION_MODE");
    match mode.is_some_and(|it| it == "process-per-test") && is_argument("--exact") {
        true => Harness::Nextest,
        false => Harness::Shared,
    }
}

/// libtest has no interface that says so, and a test program may be renamed or built without cargo. But it
/// holds the name of a variable that only libtest reads, which is spelt backwards here so as not to match.
fn has_libtest() -> bool {
    let backwards = std::hint::black_box(b"SDAERHT_TSET_TSUR");
    let name: Vec<u8> = backwards.iter().rev().copied().collect();
    let mut is_found = false;
    memory::find_in_constants(&name, |_| is_found = true).is_none() || is_found
}
