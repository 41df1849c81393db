//! A model in plain burn. Nothing here knows of the guard.

pub mod model;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/burn.md")]
mod manual {}
