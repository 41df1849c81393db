//! Models in plain candle. Nothing here knows of the guard.

pub mod cache;
pub mod mlp;
pub mod text;
pub mod transformer;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/frameworks.md")]
mod manual {}
