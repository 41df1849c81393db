//! Panics with a backtrace when a GPU training loop allocates after its warm-up.
//!
//! A training loop should allocate in its first pass and never again. Mark the loop, and the guard
//! records that pass; a large allocation in any later one fails with the line that made it.
//!
//! ```toml
//! [features]
//! guard = ["gpu-guard/enabled"]   # cargo test --features guard
//! ```
//!
//! ```
//! use gpu_guard::{guarded, steady_state};
//!
//! // On a GPU the guard watches the driver by itself. This line lets it judge a CPU run too.
//! #[global_allocator]
//! static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();
//!
//! #[guarded]
//! fn main() {
//!     let mut activations = Vec::new();
//!     #[steady_state]
//!     for batch in 0..100 {
//!         activations.resize(1 << 20, 0.0); // allocates in the first step only
//!         activations.fill(batch as f32);
//!     }
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | judge a loop or a step function | [`steady_state`], with [`guarded`] and [`warm_up`] |
//! | find leaks with no loop to mark | [`no_leak`] on `main` or a test |
//! | judge every thread of a test | [`guarded_test`] |
//! | do the same without attributes | [`Guard`] |
//! | exempt a checkpoint or a cache | [`allow`], [`allow_up_to`] |
//! | read verdicts in code | [`collect`], [`Report`] |
//! | read a running server's statistics | [`stats`] |
//! | count a worker's allocations | [`Adopter`] |
//! | see inside a framework's pool | [`Tracker`], [`gauge`], [`flush`] |
//! | stop allocating | the pool and cache of [`alloc`] |
//!
//! | Feature | Brings |
//! |---|---|
//! | none | Attributes that leave the code as written, and the same API, inert |
//! | `enabled` | The guard, in any profile |
//! | `cuda` | The CUDA back end of the allocators, over cudarc |
//! | `serde` | `Serialize` and `Deserialize` for reports, with the guard on or off |
//! | `system` | Process memory and diagnosis |
//! | `cli` | The `gpu-guard` command line |

#![warn(missing_docs)]
// With the guard off, the options are stored and reports are printable, but nothing reads or makes them.
#![cfg_attr(not(feature = "enabled"), allow(dead_code))]

// A folder uses only those above it. `CONTRIBUTING.md` says what each is for.
mod model;

mod sys;

#[cfg(feature = "enabled")]
mod stack;

mod config;

#[cfg(feature = "enabled")]
mod engine;

mod report;

#[cfg(feature = "enabled")]
mod session;

#[cfg(feature = "enabled")]
mod trace;

#[cfg(feature = "enabled")]
#[allow(missing_docs, reason = "its public items are for the attributes alone")]
mod runtime;

mod sources;

pub mod alloc;

#[cfg(feature = "system")]
pub mod system;

mod api;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use api::{
    Adopter, Builder, Guard, Heap, Hook, Tracker, allow, allow_async, allow_up_to, collect, flush,
    gauge, stats,
};
pub use config::ConfigError;
pub use gpu_guard_options::{
    Memory, OnViolation, ParseSizeError, Rule, Size, Spike, Threads, UnknownValue, Watch,
};
pub use model::{
    Allowed, Check, DeviceUsage, Frame, Held, Keeper, KeeperKind, Layer, Place, Reach, SiteUsage,
    Source, TrackerName, Usage, WarmUp,
};
pub use report::{Leak, Notice, NoticeKind, Report, Site, Stats, Violation};

/// Makes each call of a function, or each iteration of a loop, a step of a guard.
///
/// The first step is the warm-up; the others are judged. A loop's step includes the iterator's
/// `next` or the `while` condition, and needs [`guarded`] on the function around it.
///
/// ```
/// # use gpu_guard::{guarded, steady_state};
/// #[steady_state]
/// fn step(weights: &mut [f32]) { /* … */ }
///
/// #[guarded]
/// fn train() {
///     #[steady_state(warmup = 3, threshold = "256 KiB", rule = "no_growth")]
///     for batch in 0..100 { /* … */ }
/// }
/// ```
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `rule` | `"strict"` | Or `"no_leak"`, or `"no_growth"`: see [`Rule`] |
/// | `warmup` | 1; 0 after a [`warm_up`] | Steps recorded and not judged |
/// | `threshold` | `"1 MiB"`; `"64 KiB"` under `no_leak` | The least [`Size`] that is large, as text or in bytes |
/// | `patience` | None | Lets `no_leak` fail in mid-run, at this step and each doubling of it. Without it, a leak is a warning until the run ends |
/// | `spike` | the threshold | `no_growth`'s headroom within a step, or `"off"` |
/// | `peak` | none | The most that may be in use in one place, under any rule and in the warm-up too |
/// | `on_violation` | `"panic"` | Or `"warn"`, or `"collect"`: see [`OnViolation`] |
/// | `threads` | `"auto"` | Or `"all"`, or `"current"`: see [`Threads`] |
/// | `memory` | all | Any of `["device", "pinned", "managed", "heap"]` |
/// | `watch` | `"auto"` | Or `"adaptive"`, or `"counters"`: see [`Watch`] |
/// | `suppressions` | none | The path of a file of exemptions |
/// | `name` | the function's path | Shown in reports |
/// | `crate` | `"::gpu_guard"` | This crate's path, if it is renamed |
///
/// A number of steps or a size may be a constant, such as `warmup = WARM_UP_STEPS`.
///
/// A function's guard lives until the enclosing [`guarded`] call returns. Without one, it lives as long as
/// the process under `no_leak` or if the function is async, and otherwise as long as its thread. A violation
/// that is found then cannot panic, and makes the process exit with status 101.
///
/// A loop's guard lives as long as the loop, but under `no_leak` for the whole [`guarded`] call, so that
/// the epochs of an inner loop are one run.
pub use gpu_guard_macros::steady_state;

/// Fails `main` or a test if the program leaks, with no loop to mark.
///
/// It judges every thread under [`Rule::NoLeak`], finds the steps by itself, and reports bytes a second.
///
/// ```
/// #[gpu_guard::no_leak]
/// fn main() { /* load a model, and serve requests */ }
/// ```
///
/// It goes above or below `#[test]`, `#[tokio::main]` or `#[tokio::test]`. A test runs in a process of its own, as a
/// [`guarded_test`] does. It also does what [`guarded`] does, so the function's loops may have [`steady_state`].
///
/// It takes the options `threshold`, `peak`, `on_violation`, `memory`, `suppressions`, `name` and `crate` of
/// [`steady_state`].
pub use gpu_guard_macros::no_leak;

/// Makes each call of a function a warm-up step for the guards that start after it, in the same
/// [`guarded`] call or else on the same thread. Those then check allocations from their first step.
///
/// ```
/// # use gpu_guard::{steady_state, warm_up};
/// #[warm_up]
/// fn first_pass() { /* … */ }
///
/// #[steady_state]
/// fn the_rest() { /* … */ }
/// ```
///
/// It takes the options `threads`, `watch`, `name` and `crate` of [`steady_state`].
pub use gpu_guard_macros::warm_up;

/// Makes each call of a function one run: the guards of the functions that it calls start afresh
/// and end with it. Stable Rust also needs it around a loop that has [`steady_state`].
///
/// On an async function it wraps the whole future, which stays `Send`; steps are open only while it
/// is polled.
pub use gpu_guard_macros::guarded;

/// `#[test]` and [`guarded`], in a process of its own, so that its guards can judge every thread.
///
/// It fails if a guard judges no step or has nothing to watch, even under `#[should_panic]`. It works
/// with `#[ignore]`, `Result` and `#[tokio::test]`. With the guard off it is a plain test.
pub use gpu_guard_macros::guarded_test;

#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "enabled")]
    pub use crate::api::attributes::*;
    pub use crate::api::constants;
}
