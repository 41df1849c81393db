//! Models in plain candle. Nothing here knows of the guard.

pub mod mlp;
