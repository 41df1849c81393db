//! What each thread is inside, and so which steps its allocations belong to.

pub(super) mod attribution;
pub(crate) mod context;
pub(crate) mod guard_set;
pub(super) mod strays;
