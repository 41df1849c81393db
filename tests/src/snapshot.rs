//! Compares whole outputs with the files in `tests/snapshots`. `UPDATE_EXPECT=1` rewrites those.

use std::path::Path;

/// The libraries whose frames depend on the toolchain and on the guard's own layout.
const UNPINNED: [&str; 3] = ["std", "gpu-guard", "libc"];

/// Asserts that the text is that of the snapshot `file`.
#[track_caller]
pub fn assert_matches(file: &str, text: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots");
    expect_test::expect_file![folder.join(file)].assert_eq(text);
}

/// The same for what a live guard printed, less the counts of folded frames that vary.
#[track_caller]
pub fn assert_live_matches(file: &str, text: &str) {
    let lines = text.lines().map(|line| match line.split_once(" folded; ") {
        Some((counts, hint)) => format!("      ({} folded; {hint}\n", pinned_counts(counts)),
        None => format!("{line}\n"),
    });
    assert_matches(file, &lines.collect::<String>());
}

/// Turns `(2 frames in libcuda, 3 in gpu-guard and 14 in std` into `2 in libcuda, …`.
fn pinned_counts(counts: &str) -> String {
    let counts = counts
        .trim_start_matches([' ', '('])
        .replace(" frames ", " ")
        .replace(" frame ", " ")
        .replace(" and ", ", ");
    let is_pinned = |count: &&str| !UNPINNED.contains(&count.rsplit(' ').next().unwrap_or(""));
    let pinned: Vec<&str> = counts.split(", ").filter(is_pinned).chain(["…"]).collect();
    pinned.join(", ")
}

/// Runs `body` on a thread whose stack holds no frame of the test harness.
pub fn on_own_thread(body: fn()) {
    let thread = std::thread::Builder::new().name("trainer".into());
    thread.spawn(body).unwrap().join().unwrap();
}
