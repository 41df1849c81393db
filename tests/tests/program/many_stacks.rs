//! A distinct stack costs at most 2 KB, to record and to read.
#![cfg(target_os = "linux")]

use std::hint::black_box;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use gpu_guard::{Guard, Rule};
use gpu_guard_tests::block;
use gpu_guard_tests::program::{command, text};

use crate::{record, scratch};

const MOST_BYTES_A_STACK: u64 = 2000;
/// With fewer stacks, what the page takes would hide what they do.
const DEPTHS: [u32; 2] = [12, 14];

/// The most that a process has had resident.
fn high_water(process: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: u64 = line.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kib * 1024
}

/// Allocates from two to the power of `depth` stacks, each a site of its own.
#[inline(never)]
fn branch(depth: u32) {
    if depth == 0 {
        return drop(block!(4096));
    }
    descend(black_box(depth));
    descend(black_box(depth));
    black_box(depth);
}

/// Without this call between them, a line that calls itself would be one site at any depth.
#[inline(never)]
fn descend(depth: u32) {
    branch(depth - 1);
    black_box(depth);
}

/// What `report` takes to read a trace and draw it. It is measured while the program waits for its
/// page to be read.
fn reading(trace: &Path) -> u64 {
    let folder = scratch();
    let pipe = folder.path().join("page");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let mut program = command();
    program.args(["report", text(trace), "--html", text(&pipe)]);
    let mut program = program.stdout(Stdio::null()).spawn().unwrap();
    let mut page = std::fs::File::open(pipe).unwrap();
    page.read_exact(&mut [0]).unwrap();
    let bytes = high_water(&program.id().to_string());
    std::io::copy(&mut page, &mut std::io::sink()).unwrap();
    assert!(program.wait().unwrap().success());
    bytes
}

#[test]
fn a_stack_takes_at_most_2_kb() {
    let [few, many] = DEPTHS.map(|depth| {
        let recorded = record(&[("DEPTH", &depth.to_string())], || {
            let depth = std::env::var("DEPTH").unwrap().parse().unwrap();
            let guard = Guard::builder().rule(Rule::NoGrowth).build();
            (0..3).for_each(|_| guard.step(|| branch(depth)));
            guard.finish();
            eprint!("{}", high_water("self"));
        });
        let recording: u64 = recorded.ran.stderr.parse().unwrap();
        [recording, reading(&recorded.file())]
    });
    let stacks = (1 << DEPTHS[1]) - (1 << DEPTHS[0]);
    let each = [0, 1].map(|at| many[at].saturating_sub(few[at]) / stacks);
    println!("bytes a stack, to record and to read: {each:?}");
    // A figure of nothing would mean that the stacks were not what was measured.
    let is_measured_and_small = |bytes| (1..=MOST_BYTES_A_STACK).contains(bytes);
    assert!(each.iter().all(is_measured_and_small), "{each:?}");
}
