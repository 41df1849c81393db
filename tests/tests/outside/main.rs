//! Crates outside this workspace that depend on gpu-guard, built with cargo as a user builds them.
//!
//! Their sources are in `fixtures/`. `cargo test --test outside -- --ignored` runs the slow ones.

mod builds;
mod neighbours;
mod off;
mod project;
mod sources;
