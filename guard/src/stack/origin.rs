//! Whose code a frame is: the user's, or which library's.
//!
//! The file's path decides, since under `debug = "line-tables-only"` functions have bare names.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::Frame;
use crate::model::frameworks::{self, Fact};

const GUARD: &str = "gpu-guard";
const STD: &str = "std";

fn is_adapter(package: &str) -> bool {
    let framework = package.strip_prefix("gpu-guard-");
    framework.is_some_and(|name| frameworks::with(Fact::HasAdapter).any(|it| it == name))
}

/// In a program that is built with the guard, C and C++ are never the user's.
static IS_C_THE_USERS: AtomicBool = AtomicBool::new(false);

#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) fn take_c_for_users_code() {
    IS_C_THE_USERS.store(true, Relaxed);
}

/// The name of a binary that is part of CUDA, a framework, Python or the system.
pub(super) fn system_library(path: &str) -> Option<&str> {
    let name = frameworks::library_at(path);
    let is_known = path.contains(".so") && frameworks::is_known_binary(name);
    (is_known || name == "python" || path.contains("-packages/")).then_some(name)
}

/// The library of a frame of C or C++ in a program that may be written in those.
fn by_c_name(function: &str, file: Option<&Path>, shared: Option<&str>) -> Option<String> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|it| function.starts_with(it));
    let is_runtimes =
        (function.strip_prefix("cuda")).is_some_and(|it| it.starts_with(char::is_uppercase));
    let path = file.map(Path::to_string_lossy).unwrap_or_default();
    let is_installed = ["/usr/include/", "/usr/lib/", "/usr/local/", "/opt/cuda/"];
    let library = match file {
        None if is_runtimes || starts(&["libcudart_static", "cudart::", "__cuda"]) => "cudart",
        None if starts(&["_start", "std::", "__gnu"]) => STD,
        None => shared?,
        Some(_) if path.contains("/include/") && path.contains("/targets/") => "cudart",
        Some(_)
            if is_installed.iter().any(|it| path.starts_with(it)) && path.contains("/include/") =>
        {
            STD
        }
        Some(_) => return None,
    };
    Some(library.to_owned())
}

/// The library that a frame belongs to, or `None` for the user's own code.
pub(super) fn library(function: &str, file: Option<&Path>, binary: Option<&str>) -> Option<String> {
    let shared = binary.and_then(|it| Some(it.split_once(".so")?.0));
    let library = match file {
        Some(file) if file.extension().is_some_and(|extension| extension == "rs") => by_path(file),
        Some(file) if let Some(package) = by_path(file) => Some(package),
        _ if IS_C_THE_USERS.load(Relaxed) => {
            let of_rust = by_name(function).filter(|_| file.is_none());
            of_rust.or_else(|| by_c_name(function, file, shared))
        }
        None if function.contains("::") => by_name(function),
        _ => Some(shared.unwrap_or(STD).to_owned()),
    }?;
    Some(match is_adapter(&library) {
        true => GUARD.to_owned(),
        false => library,
    })
}

fn by_path(file: &Path) -> Option<String> {
    let guard = Path::new(env!("CARGO_MANIFEST_DIR"));
    let adapters =
        frameworks::with(Fact::HasAdapter).map(|it| guard.with_file_name("adapters").join(it));
    if adapters
        .chain([guard.to_owned()])
        .any(|package| file.starts_with(package.join("src")))
    {
        return Some(GUARD.to_owned());
    }
    let path = file.to_string_lossy();
    let parts: Vec<&str> = path.split(['/', '\\']).collect();
    (0..parts.len()).find_map(|start| match parts[start..] {
        ["rustc", _, "library", ..] | ["rustlib", "src", ..] | ["rust", "deps", ..] => {
            Some(STD.to_owned())
        }
        ["library", "std" | "core" | "alloc" | "test", "src", ..] => Some(STD.to_owned()),
        ["registry", "src", _, package, ..] | ["vendor", package, "src", ..] => {
            let starts_version = |&at: &usize| {
                let major = package[at + 1..].split_once('.');
                major.is_some_and(|(major, _)| major.parse::<u64>().is_ok())
            };
            let version = package
                .match_indices('-')
                .map(|it| it.0)
                .find(starts_version);
            Some(package[..version.unwrap_or(package.len())].to_owned())
        }
        ["git", "checkouts", repository, ..] => {
            let (name, _hash) = repository.rsplit_once('-').unwrap_or((repository, ""));
            Some(name.to_owned())
        }
        [package, "src", ..] if frameworks::is_known_crate(package) => Some(package.to_owned()),
        _ => None,
    })
}

/// `<T as alloc::vec::SpecFromElem>::from_elem` belongs to the first path in it.
fn package_of(function: &str) -> Option<String> {
    let (before, _) = function.split_once("::")?;
    let mut words = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_');
    Some(words.next()?.replace('_', "-"))
}

fn by_name(function: &str) -> Option<String> {
    let name = package_of(function)?;
    if ["std", "core", "alloc", "test", "--rustc"].contains(&&*name) {
        return Some(STD.to_owned());
    }
    let is_known = frameworks::is_known_crate(&name) || frameworks::has_known_prefix(&name);
    (is_known || name == GUARD || is_adapter(&name)).then_some(name)
}

/// Where the user's code has files, a function without one is a dependency's: many profiles build
/// those with no debug information.
pub(super) fn mark_dependencies(frames: &mut [Frame]) {
    if frames.iter().any(|it| it.is_users() && it.file.is_some()) {
        for frame in frames
            .iter_mut()
            .filter(|it| it.is_users() && it.file.is_none())
        {
            frame.library = package_of(&frame.function).or(Some(STD.to_owned()));
        }
    }
}

/// Removes what the guard itself adds to a stack: the frames that capture it, and the closure in
/// which an attribute runs a function's body.
pub(super) fn tidy(frames: Vec<Frame>) -> Vec<Frame> {
    let is_capturing = |it: &Frame| {
        matches!(
            it.library.as_deref(),
            Some(GUARD | "backtrace" | "libcupti")
        )
    };
    // `#[global_allocator]` expands to shims in the user's file, which call the allocator.
    let is_shim = |frame: &Frame| {
        ["__rust_alloc", "__rust_alloc_zeroed", "__rust_realloc"].contains(&frame.bare_name())
    };
    let is_cupti = |frame: &Frame| frame.library.as_deref() == Some("libcupti");
    // Frames of std lie among the guard's, so the last frame of the way in is what counts.
    let is_inner = |frame: &&Frame| is_capturing(frame) || frame.library.as_deref() == Some(STD);
    let entry = frames.iter().position(|it| is_shim(it) || is_cupti(it));
    let entry = entry.or_else(|| {
        let inner = frames.iter().take_while(is_inner).count();
        frames[..inner].iter().rposition(is_capturing)
    });
    let outside = frames.into_iter().skip(entry.map_or(0, |entry| entry + 1));
    let mut tidied: Vec<Frame> = Vec::new();
    let mut body: Option<usize> = None;
    let mut in_attribute = false;
    for frame in outside.skip_while(is_capturing) {
        if !frame.is_users() {
            in_attribute |= is_call_by_attribute(&frame);
        } else if let Some(body) =
            body.filter(|&body| in_attribute && tidied[body].file == frame.file)
        {
            tidied[body].function = frame.function;
            in_attribute = false;
            continue;
        } else {
            (body, in_attribute) = (Some(tidied.len()), false);
        }
        tidied.push(frame);
    }
    tidied
}

fn is_call_by_attribute(frame: &Frame) -> bool {
    frame.library.as_deref() == Some(GUARD) && frame.function.contains("run_body")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The library of a frame in that file, or `user`.
    fn of_file(function: &str, file: &str) -> String {
        library(function, Some(Path::new(file)), None).unwrap_or("user".into())
    }

    fn in_registry(file: &str) -> String {
        format!("/home/a/.cargo/registry/src/index-1949/{file}")
    }

    #[test]
    fn files_are_told_by_their_path() {
        let of = |file: &str| of_file("alloc<f32>", file);
        assert_eq!(
            of(&in_registry("candle-core-0.11.1/src/op.rs")),
            "candle-core"
        );
        assert_eq!(of(&in_registry("md-5-0.10.0-pre.1/src/lib.rs")), "md-5");
        assert_eq!(of(&in_registry("gpu-guard-tch-0.1.0/src/lib.rs")), GUARD);
        let checkout = "/home/a/.cargo/git/checkouts/burn-178c/9f2/crates/x/src/lib.rs";
        assert_eq!(of(checkout), "burn");
        assert_eq!(of("/rustc/5980/library/alloc/src/vec/mod.rs"), "std");
        assert_eq!(of("/work/app/vendor/half/src/lib.rs"), "half");
        assert_eq!(of("/home/a/candle/candle-nn/src/optim.rs"), "candle-nn");
        assert_eq!(
            of("/home/a/candle/candle-examples/examples/mnist/main.rs"),
            "user"
        );
        assert_eq!(of("/home/a/rust/trainer/src/alloc.rs"), "user");
    }

    #[test]
    fn a_frame_of_cpp_is_never_the_users() {
        let of = |file: &str| of_file("invoke<hook()::lambda>", file);
        assert_eq!(of("/usr/include/c++/12/bits/invoke.h"), "std");
        assert_eq!(
            of(&in_registry("torch-sys-0.24.0/libtch/api.cpp")),
            "torch-sys"
        );
    }

    #[test]
    fn a_stack_starts_at_what_called_the_guard() {
        let stack = |libraries: &str| -> Vec<Frame> {
            let frames = libraries.split(' ').map(|library| Frame {
                library: Some(library.to_owned()),
                ..Frame::default()
            });
            frames.collect()
        };
        for (inner, outer) in [
            (
                "gpu-guard std gpu-guard libcupti libcupti",
                "libcuda cudarc",
            ),
            ("gpu-guard std gpu-guard", "std rayon gpu-guard"),
        ] {
            assert_eq!(tidy(stack(&format!("{inner} {outer}"))), stack(outer));
        }
    }

    #[test]
    fn without_files_functions_are_told_by_their_crate() {
        let of = |function| library(function, None, None).unwrap_or("user".into());
        let of_std = "<T as alloc::vec::spec_from_elem::SpecFromElem>::from_elem";
        assert_eq!(of(of_std), "std");
        let of_cudarc = "<cudarc::driver::CudaSlice<T> as core::clone::Clone>::clone";
        assert_eq!(of(of_cudarc), "cudarc");
        assert_eq!(of("gpu_guard::sources::admit"), "gpu-guard");
        assert_eq!(of("gpu_guard_wgpu::device::note"), "gpu-guard");
        assert_eq!(of("wgpu_core::device::Device::create_buffer"), "wgpu-core");
        assert_eq!(of("trainer::Model::forward"), "user");
    }
}
