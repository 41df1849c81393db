#![doc = include_str!("../../../docs/ort.md")]

mod allocator;
mod cuda;
mod probe;

use std::sync::OnceLock;

use gpu_guard::Tracker;
use ort::environment::Environment;
use ort::session::Session;
use ort::session::builder::SessionBuilder;

pub use cuda::{Watch, watch_cuda};

/// Use this in place of `Session::builder`, and guards see the session's tensors on the CPU. With the
/// guard off it is the same as `Session::builder`.
///
/// It also fails if the guard would be blind, and then says what to change.
pub fn session_builder(environment: &Environment) -> ort::Result<SessionBuilder> {
    let builder = Session::builder(environment)?;
    if !Tracker::is_active() {
        return Ok(builder);
    }
    // ort allows a process one environment, ever.
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    let installed = INSTALLED.get_or_init(|| {
        install(environment).map_err(|cause| {
            format!("gpu-guard cannot watch ONNX Runtime: {cause}; use version 1.23 or later")
        })
    });
    installed.clone().map_err(ort::Error::new)?;
    Ok(builder.with_env_allocators()?)
}

fn install(environment: &Environment) -> ort::Result<()> {
    let plain = probe::session(Session::builder(environment)?)?;
    let allocator = allocator::register(environment, &plain)?;
    let watched = probe::session(Session::builder(environment)?.with_env_allocators()?)?;
    let output = probe::run(watched)?;
    match allocator.newest_block() == output {
        true => Ok(()),
        false => Err(ort::Error::new("a probe's output went unseen")),
    }
}
