//! Which copy of CUPTI is found, and what is said if it refuses.

use std::path::Path;

use gpu_guard_tests::verdict::*;

use crate::either::calls::*;
use crate::either::loss::loaded_cupti;
use crate::stand_in::{cupti_file, folder, passes};

/// Puts CUPTI at each of the files, of which those in `loader/` are on the loader's path and those in
/// `home/` under `CUDA_HOME`. The first is the one that the guard must load.
#[track_caller]
fn finds_the_first(driver: &str, files: &[&str], before: impl FnOnce(&Path)) {
    let root = tempfile::tempdir().unwrap();
    for file in files.iter().map(|file| root.path().join(file)) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::copy(cupti_file(), file).unwrap();
    }
    let at = |name| root.path().join(name).display().to_string();
    let variables = [
        ("GPU_GUARD_CUPTI", ""),
        ("STAND_IN_DRIVER", driver),
        ("CUDA_HOME", &at("home")),
        ("CUDA_PATH", ""),
        ("CUDA_ROOT", ""),
        (
            "LD_LIBRARY_PATH",
            &format!("{}:{}", folder().display(), at("loader")),
        ),
    ];
    passes(&variables, || {
        // The child has made a folder of its own, which its exit would leave behind.
        std::fs::remove_dir_all(root.path()).unwrap();
        let home = std::env::var("CUDA_HOME").unwrap();
        use_device(0);
        before(Path::new(&home).parent().unwrap());
        assert_silent(&train(no_growth(), |_| free_async(pooled(SIZE))));
        assert!(loaded_cupti().ends_with(files[0]), "{}", loaded_cupti());
    });
}

#[test]
fn cuda_home_comes_before_the_loader() {
    finds_the_first(
        "13000",
        &["home/lib64/libcupti.so.13", "loader/libcupti.so.13"],
        |_| (),
    );
}

#[test]
fn a_copy_that_is_loaded_already_comes_first() {
    let files = ["profiler/libcupti.so.13", "home/lib64/libcupti.so.13"];
    finds_the_first("13000", &files, |root| {
        std::mem::forget(unsafe { libloading::Library::new(root.join(files[0])) }.unwrap());
    });
}

#[test]
fn debians_name_for_cuda_11_is_found() {
    finds_the_first(
        "11080",
        &["loader/libcupti.so.11.8", "loader/libcupti.so.11.2"],
        |_| (),
    );
}

const WHEELS: [&str; 2] = [
    "home/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13",
    "home/lib/python3.12/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12",
];

#[test]
fn the_newest_wheel_is_taken() {
    finds_the_first("13000", &WHEELS, |_| ());
}

#[test]
fn a_wheel_that_is_newer_than_the_driver_is_passed_over() {
    finds_the_first("12080", &[WHEELS[1], WHEELS[0]], |_| ());
}

#[test]
fn each_refusal_has_its_own_remedy() {
    for (code, remedy) in [
        ("23", "Run without that tool"),
        ("33", "passed through whole"),
        ("35", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("40", "host's administrator"),
        ("41", "devtools"),
        ("42", "another GPU"),
        ("43", "not divided"),
        ("44", "turn SLI off"),
        ("45", "outside WSL"),
        ("15", "GPU_GUARD_CUPTI"),
    ] {
        let ran = passes(&[("STAND_IN_REFUSAL", code)], || {
            use_device(0);
            let strict = || train(gpu_guard::Guard::builder(), |_| free_async(pooled(SIZE)));
            println!("{}", panic_of(strict));
        });
        assert_says(&ran.stdout, &["cannot apply `strict`", remedy]);
        assert_eq!(ran.stdout.contains("GPU_GUARD_CUPTI"), code == "15");
    }
}
