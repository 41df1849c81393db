//! Builds the stand-ins, and runs a test's body in a process that has them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_guard_tests::child::{Ran, in_child, run};
use libloading::Library;

/// Where the libraries are. Each version of their sources is built once.
pub fn folder() -> PathBuf {
    let mut sources = DefaultHasher::new();
    [
        include_str!("../../stand_ins/build"),
        include_str!("../../stand_ins/call.h"),
        include_str!("../../stand_ins/cuda.c"),
        include_str!("../../stand_ins/cupti.c"),
        include_str!("../../stand_ins/nvml.c"),
    ]
    .hash(&mut sources);
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = scratch.join(format!("stand-ins-{:x}", sources.finish()));
    if !folder.exists() {
        let fresh = tempfile::tempdir_in(scratch).unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/stand_ins/build");
        let ran = run(Command::new(script).arg(fresh.path()));
        assert!(ran.succeeded(), "{}", ran.stderr);
        // This fails if another test has been quicker.
        let _ = std::fs::rename(fresh.path(), &folder);
    }
    folder
}

pub fn cupti_file() -> PathBuf {
    folder().join("cupti/libcupti.so.13")
}

/// The `variables` override those that name the stand-ins.
#[track_caller]
pub fn passes(variables: &[(&str, &str)], body: impl FnOnce()) -> Ran {
    let (folder, cupti) = (folder(), cupti_file());
    let own = [
        ("LD_LIBRARY_PATH", folder.to_str().unwrap()),
        ("GPU_GUARD_CUPTI", cupti.to_str().unwrap()),
    ];
    let ran = in_child(&[&own, variables].concat(), body);
    assert!(ran.succeeded(), "{:?}\n{}", ran.code, ran.stderr);
    ran
}

/// A function of the stand-in CUPTI, or of the driver that it links.
pub unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the stand-ins run no code as they load.
    let library = Box::leak(Box::new(unsafe { Library::new(cupti_file()) }.unwrap()));
    // SAFETY: the caller names the function's type.
    *unsafe { library.get(name) }.unwrap()
}
