//! Copies the workloads without their attributes, for the program `unmarked`. Each line keeps its number.

use std::path::PathBuf;
use std::{env, fs, io};

const MARKS: [&str; 3] = ["#[guarded]", "#[steady_state", "use gpu_guard::"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/workloads");
    let copy = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join("src");
    fs::create_dir_all(copy.join("workloads"))?;
    for file in fs::read_dir("src/workloads")? {
        let file = file?;
        let text = fs::read_to_string(file.path())?;
        let is_mark = |line: &str| MARKS.iter().any(|it| line.trim().starts_with(it));
        let lines = text.lines().map(|it| if is_mark(it) { "//" } else { it });
        let target = copy.join("workloads").join(file.file_name());
        fs::write(target, Vec::from_iter(lines).join("\n"))?;
    }
    fs::write(copy.join("root.rs"), "#[allow(dead_code)] mod workloads;")
}
