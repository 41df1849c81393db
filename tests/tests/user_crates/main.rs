//! Crates outside this workspace that depend on gpu-guard, built with cargo as a user builds them.
//!
//! Their sources are in `fixtures/user_crates/`. `cargo test --test user_crates -- --ignored` runs the slow ones.

mod builds;
mod neighbours;
mod off;
mod project;
mod sources;
#[cfg(unix)]
#[expect(dead_code, reason = "only the files are needed here")]
#[path = "../driver/stand_in.rs"]
mod stand_in;
mod toolkits;
