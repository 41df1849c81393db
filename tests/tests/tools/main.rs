//! The program's work with other tools.

mod browser;
mod mpi;
mod python;

use std::process::Command;

use gpu_guard_tests::program::Said;
use gpu_guard_tests::synthetic::Loop;
use tempfile::TempDir;

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn is_root() -> bool {
    Said::by(Command::new("id").arg("-u")).stdout.trim() == "0"
}

fn traced(ranks: u64, steps: u64, text: &str) -> TempDir {
    let folder = scratch();
    for rank in 0..ranks {
        Loop {
            steps,
            sites: 12,
            rank: Some(rank),
            text,
        }
        .write(&folder.path().join(format!("{rank}.jsonl")))
        .unwrap();
    }
    folder
}
