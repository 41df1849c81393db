//! Links the `gpu-guard` program so that it is a shared library too, as glibc's own library is both.
//!
//! `gpu-guard run` has the CUDA driver load the guard into another program, and `cargo install` installs only programs.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CLI").is_some() {
        link_as_library("gpu-guard");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

pub fn link_as_library(program: &str) {
    let write = |name, text: &str| {
        let file = Path::new(&variable("OUT_DIR")).join(name);
        fs::write(&file, text).expect("the build folder is writable");
        file
    };
    let Some(loader) = loader() else {
        write("loader.s", "");
        return;
    };
    // A linker names the loader only in a program, so the library has to do that itself.
    let section = format!(".pushsection .interp,\"aR\"\n.asciz {loader:?}\n.popsection");
    write("loader.s", &section);
    let exports = write("exports", "{ global: InitializeInjection; local: *; };");
    let exports = format!("--version-script={}", exports.display());
    for argument in [
        "-no-pie",
        "-shared",
        "--undefined=InitializeInjection",
        &exports,
    ] {
        println!("cargo::rustc-link-arg-bin={program}=-Xlinker");
        println!("cargo::rustc-link-arg-bin={program}={argument}");
    }
}

/// The path of glibc's dynamic loader on the target.
fn loader() -> Option<String> {
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if !variable("TARGET").ends_with("-linux-gnu") || is_static {
        return None;
    }
    if variable("TARGET") == variable("HOST") {
        // Not every distribution keeps it in the usual place. This script's own header names it.
        let script = fs::read(env::current_exe().ok()?).ok()?;
        let texts = script.split(|&byte| byte == 0);
        let mut texts = texts.filter_map(|it| str::from_utf8(it).ok());
        let loader = texts.find(|it| it.starts_with('/') && it.contains("/ld"));
        return loader.map(str::to_owned);
    }
    match &*variable("CARGO_CFG_TARGET_ARCH") {
        "x86_64" => Some("/lib64/ld-linux-x86-64.so.2".to_owned()),
        "aarch64" => Some("/lib/ld-linux-aarch64.so.1".to_owned()),
        _ => None,
    }
}
