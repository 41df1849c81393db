//! Tests that run against the stand-in and on a GPU alike, which keeps the stand-in true to the driver.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain driver call on live locals"
)]

mod adaptive;
mod arrays;
mod backlog;
mod blind;
pub mod calls;
mod counters;
mod division;
pub mod loss;
mod nodes;
mod old_blocks;
