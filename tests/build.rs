//! Links this package's copy of the `gpu-guard` program as the real one is linked.

#[expect(dead_code, reason = "its `main` is not this one")]
#[path = "../guard/build.rs"]
mod real;

fn main() {
    println!("cargo::rerun-if-changed=../guard/build.rs");
    real::link_as_library("gpu-guard-under-test");
}
