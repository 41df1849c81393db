//! The ways to get gpu-guard, each from the working tree as it is now.

use std::path::Path;
use std::process::Command;

use gpu_guard_tests::child::run;
use gpu_guard_tests::program;
use gpu_guard_tests::verdict::assert_says;

use crate::project::{Project, cargo, fresh_scratch, succeed, workspace};
use crate::stand_in;

const PUBLISHED: [&str; 3] = ["gpu-guard", "gpu-guard-macros", "gpu-guard-options"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The README's first block in a language.
fn in_readme(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../../README.md")
        .split_once(&format!("```{language}"))
        .unwrap();
    rest.split_once('\n')
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0
}

/// Builds the README's program with its manifest, in which `source` stands for the repository.
fn assert_example_fails_as_shown(name: &str, source: &str, patches: &str) {
    let manifest = in_readme("toml").replace(r#"git = "<this repository>""#, source);
    let manifest = manifest
        .strip_prefix("[dependencies]\n")
        .unwrap()
        .to_owned()
        + patches;
    let built = Project::program(name, in_readme("rust"), &manifest).build("--features guard");
    let ran = run(&mut Command::new(built));
    let shown = in_readme("text").replace("demo", &name.replace('-', "_"));
    let folder = format!("{}/", crate::project::scratch(name).display());
    assert_eq!(ran.code, Some(101), "{}", ran.stderr);
    let report = ran.stderr.replace(&folder, "");
    assert!(
        shown
            .lines()
            .zip(report.lines())
            .all(|(shown, line)| match shown.strip_prefix(" --> ") {
                Some(position) => line.ends_with(position),
                None => shown == line,
            }),
        "{report}"
    );
}

/// Installs the command, and has a copy of that one file judge a program on the stand-in driver.
fn assert_installs(folder: &Path, source: &[&str]) {
    let root = folder.join("installed");
    let mut install = cargo(workspace());
    // Without optimisation it builds sooner. `--debug` would give each source its own profile, and so its own dependencies.
    let profile = [("OPT_LEVEL", "0"), ("DEBUG", "false")];
    install.envs(profile.map(|(key, value)| (format!("CARGO_PROFILE_RELEASE_{key}"), value)));
    install.args(["install", "--features", "cli", "--root"]);
    succeed(install.arg(&root).args(source));
    let [installed] = &program::files(&root.join("bin"))[..] else {
        panic!("more than one file was installed");
    };
    let copy = folder.join("copied");
    std::fs::rename(installed, &copy).unwrap();
    let mut command = Command::new(copy);
    command.args(["run", "--"]).arg(program::built("shapes"));
    command.args(["requests", "leak", "device"]);
    let ran = run(command
        .env("LD_LIBRARY_PATH", stand_in::folder())
        .env("GPU_GUARD_CUPTI", stand_in::cupti_file()));
    assert_eq!(ran.code, Some(1), "{}", ran.stderr);
    assert_says(
        &ran.stderr,
        &["a second leaks on cuda:0", "shapes/unmarked.rs:"],
    );
}

#[test]
#[ignore = "slow: builds the guard"]
fn the_main_job_runs_from_a_git_url() {
    let repository = fresh_scratch("repository");
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        // Under a git hook, these would point at the real repository.
        git.env("GIT_DIR", repository.join(".git"))
            .env_remove("GIT_INDEX_FILE");
        git.env("GIT_WORK_TREE", workspace())
            .current_dir(workspace());
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "");
            // The same tree then gives the same commit, which cargo has cached.
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        succeed(git.args(arguments));
    };
    git(&["init"]);
    git(&["add", "--all"]);
    git(&[
        "commit",
        "--no-gpg-sign",
        "--no-verify",
        "--message",
        "Snapshot",
    ]);

    let url = format!("file://{}", repository.display());
    assert_example_fails_as_shown("from-git", &format!("git = {url:?}"), "");
    assert_installs(&repository, &["--git", &url, "gpu-guard"]);
}

#[test]
#[ignore = "slow: builds the guard"]
fn the_main_job_runs_from_the_packages() {
    // Cargo refuses to install a package that lies inside a workspace of which it is no member.
    let outside = tempfile::tempdir().unwrap();
    let folder = outside.path().to_owned();
    let mut package = cargo(workspace());
    package
        .args(["package", "--allow-dirty", "--target-dir"])
        .arg(&folder);
    succeed(package.args(PUBLISHED.map(|name| format!("--package={name}"))));

    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in PUBLISHED {
        let archive = format!("package/{name}-{VERSION}.crate");
        // Packages have a fixed date, by which cargo would take an earlier build to be fresh.
        succeed(
            Command::new("tar")
                .args(["-xmzf", &archive])
                .current_dir(&folder),
        );
        let unpacked = folder.join(format!("{name}-{VERSION}"));
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            let [packaged, ours] =
                [&unpacked, workspace()].map(|folder| std::fs::read(folder.join(file)).ok());
            assert!(ours.is_some() && packaged == ours, "{name} lacks {file}");
        }
        patches += &format!("{name} = {{ path = {unpacked:?} }}\n");
    }
    assert_example_fails_as_shown("from-packages", &format!("version = {VERSION:?}"), &patches);
    // These stand in for the registry, which would have the two crates that the package needs.
    let (config, unpacked) = (
        folder.join("patches.toml"),
        folder.join(format!("gpu-guard-{VERSION}")),
    );
    std::fs::write(&config, patches).unwrap();
    assert_installs(
        &folder,
        &[
            "--path",
            program::text(&unpacked),
            "--config",
            program::text(&config),
        ],
    );
}
