#![doc = include_str!("../README.md")]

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
    match session_config(environment)? {
        Some((key, value)) => Ok(builder.with_config_entry(key, value)?),
        None => Ok(builder),
    }
}

/// Has guards see the session that fastembed builds from these options, in this `&Environment`. It gives the
/// options back in an `ort::Result`, which fails as [`session_builder`] does.
///
/// It suits any options that have the methods `with_environment` and `with_session_config`.
#[macro_export]
macro_rules! watch {
    ($options:expr, $environment:expr $(,)?) => {
        match ($options, $environment) {
            (options, environment) => $crate::session_config(environment).map(|entry| {
                let options =
                    options.with_environment(::std::borrow::ToOwned::to_owned(environment));
                match entry {
                    Some((key, value)) => options.with_session_config(key, value),
                    None => options,
                }
            }),
        }
    };
}

/// The key and the value that have guards see a session of this environment, for a library that builds its own.
/// With the guard off there are none. It fails as [`session_builder`] does.
pub fn session_config(
    environment: &Environment,
) -> ort::Result<Option<(&'static str, &'static str)>> {
    if !Tracker::is_active() {
        return Ok(None);
    }
    // ort allows a process one environment, ever.
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    let installed = INSTALLED.get_or_init(|| {
        install(environment).map_err(|cause| {
            format!("gpu-guard cannot watch ONNX Runtime: {cause}; use version 1.23 or later")
        })
    });
    installed.clone().map_err(ort::Error::new)?;
    Ok(Some(("session.use_env_allocators", "1")))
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
