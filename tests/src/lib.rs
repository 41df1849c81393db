//! What the end-to-end tests share.

pub mod child;
pub mod program;
pub mod sequence;
pub mod synthetic;
pub mod verdict;
