//! Finds GPU memory leaks, and allocations after a loop's warm-up, and names the line at fault.
//!
//! ```toml
//! [features]
//! guard = ["gpu-guard/enabled"]   # cargo run --features guard
//! ```
//!
//! ```
//! // On a GPU the guard watches the driver by itself. This line lets it judge a CPU run too.
//! #[global_allocator]
//! static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();
//!
//! #[gpu_guard::guarded]
//! fn main() {
//!     let mut outputs = Vec::new();
//!     #[gpu_guard::steady_state(rule = "no_leak")]
//!     for batch in 0..100 {
//!         outputs.clear(); // Without this line, the program fails with the next one's number.
//!         outputs.push(vec![batch as f32; 1 << 16]);
//!     }
//! }
//! ```
//!
//! # What you call
//!
//! All of this compiles with no feature. The guard judges only with `enabled`: without that, the attributes
//! leave your code as you wrote it, and the rest does nothing.
//!
//! | To | Use |
//! |---|---|
//! | Judge a loop or a step function | [`steady_state`], with [`guarded`] and [`warm_up`] |
//! | Find leaks with no loop to mark | [`no_leak`], on `main` or a test |
//! | Judge every thread of a test | [`guarded_test`] |
//! | Judge steps without attributes | [`Guard`], whose [`Builder`] takes the [`options`] |
//! | See the heap too | [`Heap`] |
//! | Exempt a checkpoint or a cache | [`allow`], [`allow_up_to`], [`allow_async`] |
//! | Count a worker's allocations | [`Adopter`] |
//! | See inside a framework's pool | [`Tracker`], [`gauge`], [`flush`] |
//! | Read verdicts, or a running server's statistics | [`collect`], [`stats`] |
//! | Stop allocating | The pool and the cache of [`alloc`], which work with the guard off too |
//!
//! # What you get back
//!
//! The module [`results`] has these types and their parts.
//!
//! | Type | Is |
//! |---|---|
//! | [`Report`] | All that a guard saw |
//! | [`Violation`] | A check that failed, with its [`Site`]s and [`Keeper`]s |
//! | [`Notice`] | A warning that fails nothing |
//! | [`Stats`] | The statistics of a guard that is running |
//!
//! # Features
//!
//! | Feature | Is needed for |
//! |---|---|
//! | `enabled` | The guard itself, in any profile |
//! | `cuda` | `alloc::Cuda`, `alloc::Budget` and `alloc::DriverPool`, which use cudarc |
//! | `serde` | `Serialize` and `Deserialize` for the results. `enabled` turns it on |
//! | `system` | The module `system`: process memory and diagnosis |
//! | `cli` | The `gpu-guard` command |

#![cfg_attr(docsrs, feature(doc_cfg))]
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
#[doc(no_inline)]
pub use {options::*, results::*};

/// The values of a guard's options, and their errors. Each is also at the root of the crate.
pub mod options {
    pub use gpu_guard_options::{
        Memory, OnViolation, ParseSizeError, Rule, Size, Spike, Threads, UnknownValue, Watch,
    };

    pub use crate::config::ConfigError;
}

/// What a guard gives back: a [`Report`] or its [`Stats`], and their parts. Each is also at the root of the crate.
pub mod results {
    pub use crate::model::{
        Allowed, Check, DeviceUsage, Frame, Held, Keeper, KeeperKind, Layer, Place, Reach,
        SiteUsage, Source, TrackerName, Usage, WarmUp,
    };
    pub use crate::report::{Leak, Notice, NoticeKind, Report, Site, Stats, Violation};
}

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
