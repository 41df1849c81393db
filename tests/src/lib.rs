//! What the end-to-end tests share.

pub mod child;
pub mod verdict;
