//! Traces and the `gpu-guard` program, with no GPU.

mod bad_input;
mod compare;
mod completeness;
mod fixtures;
mod folders;
mod limits;
mod many_stacks;
mod other_tools;
mod out_of_memory;
mod outputs;
mod ranks;
mod recording;
mod released_reports;
mod replay;
mod snapshots;
mod system;
mod timing;

use std::path::{Path, PathBuf};

use gpu_guard_tests::child::{Ran, in_child};
use gpu_guard_tests::program::{files, text};
use serde_json::Value;
use tempfile::TempDir;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

/// A child process that ran with `GPU_GUARD_TRACE`.
struct Recorded {
    folder: TempDir,
    ran: Ran,
}

fn record(variables: &[(&str, &str)], body: impl FnOnce()) -> Recorded {
    let folder = scratch();
    let variables = [&[("GPU_GUARD_TRACE", text(folder.path()))], variables].concat();
    Recorded {
        ran: in_child(&variables, body),
        folder,
    }
}

/// A child exits without dropping its own, so they all lie where `cargo clean` reaches.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

impl Recorded {
    #[track_caller]
    fn file(&self) -> PathBuf {
        let [file] = files(self.folder.path())
            .try_into()
            .unwrap_or_else(|all| panic!("{all:?}: {:#?}", self.ran));
        file
    }
}

/// The records of one kind in a trace.
fn records(trace: &Path, kind: &str) -> Vec<Value> {
    let lines = std::fs::read_to_string(trace).unwrap();
    let lines = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines
        .filter_map(|record| record.get(kind).cloned())
        .collect()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("traces")
        .join(name)
}

fn items(array: &Value) -> &[Value] {
    array
        .as_array()
        .unwrap_or_else(|| panic!("not an array: {array}"))
}

/// The violations of every process in `report --json`.
fn violations(run: &Value) -> Vec<&Value> {
    let reports = items(&run["processes"])
        .iter()
        .flat_map(|process| items(&process["reports"]));
    reports
        .flat_map(|report| items(&report["violations"]))
        .collect()
}
