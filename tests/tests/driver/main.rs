//! The driver watch and the counters, against the stand-ins for libcuda, CUPTI and NVML in `tests/stand_ins`.
//! Any test fails if the guard calls the driver from inside a callback.

#![cfg(target_os = "linux")]
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain driver call on live locals"
)]

macro_rules! driver_test {
    ($(with $variables:expr;)? fn $name:ident() $body:block) => {
        #[test]
        fn $name() {
            crate::stand_in::passes(&[$($variables)?], || $body);
        }
    };
}

macro_rules! test {
    (#[test] fn $name:ident() $body:block) => {
        driver_test!(fn $name() $body);
    };
}

/// What the shapes allocate.
struct Device;

impl Device {
    const MEMORY: gpu_guard::Memory = gpu_guard::Memory::Device;
}

mod devices;
mod either;
mod loss;
#[path = "../cases/run.rs"]
mod run;
mod search;
#[path = "../cases/shapes.rs"]
mod shapes;
// They pin the frames of a build that is not optimised.
#[cfg(debug_assertions)]
mod snapshots;
mod stand_in;
#[path = "../cases/unmarked.rs"]
mod unmarked;
#[path = "../cases/unseen.rs"]
mod unseen;
mod unusual;
mod windows;

#[test]
#[ignore = "needs a C++ compiler"]
fn a_program_in_cpp_is_judged_with_its_lines_and_names() {
    let mut compiler = std::process::Command::new("c++");
    stand_in::passes(&[], || run::assert_judges_cpp(compiler.args(["-x", "c++"])));
}
