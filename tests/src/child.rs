//! Runs part of a test in a new process, to see its stderr and exit, or to give it an environment.

use std::process::Command;

/// Set in the child.
pub const ROLE: &str = "TEST_IS_CHILD";

/// With this, a test's child has its process to itself, as under nextest.
pub const AS_UNDER_NEXTEST: (&str, &str) = ("NEXTEST_EXECUTION_MODE", "process-per-test");

/// What a process printed, and its exit code.
#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }
}

/// Leaves a command none of the variables that would change a guard but those it sets.
pub fn isolate(command: &mut Command) -> &mut Command {
    let inherited = std::env::vars_os().map(|(name, _)| name);
    let ours = inherited.filter(|name| {
        name.to_str()
            .is_some_and(|name| name.starts_with("GPU_GUARD"))
    });
    for name in ours
        .filter(|name| name != "GPU_GUARD_CUPTI")
        .chain(["RUST_BACKTRACE", "NO_COLOR", "NEXTEST_EXECUTION_MODE"].map(Into::into))
    {
        if !command.get_envs().any(|(set, _)| set == name) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end, in [`isolate`]'s environment.
pub fn run(command: &mut Command) -> Ran {
    let output = isolate(command)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// This test binary, to be given libtest's arguments.
pub fn this_binary() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

/// The arguments that run only the calling test.
pub fn this_test() -> [String; 4] {
    let name = std::thread::current()
        .name()
        .expect("a test's thread")
        .to_owned();
    [
        name,
        "--exact".into(),
        "--include-ignored".into(),
        "--nocapture".into(),
    ]
}

/// Runs `body` in a new process of the calling test. In that process, it runs `body` and exits, so
/// one test has one body.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> Ran {
    in_child_under(this_binary(), variables, body)
}

/// The same, where `command` starts this test binary through another program.
pub fn in_child_under(
    mut command: Command,
    variables: &[(&str, &str)],
    body: impl FnOnce(),
) -> Ran {
    if std::env::var_os(ROLE).is_some() {
        println!("{ROLE}");
        body();
        std::process::exit(0);
    }
    let ran = run(command
        .args(this_test())
        .env(ROLE, "1")
        .envs(variables.iter().copied()));
    assert!(
        ran.stdout.contains(ROLE),
        "the child did not run the test: {ran:#?}"
    );
    ran
}
