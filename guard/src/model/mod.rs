//! Plain data that every other folder speaks in: places, blocks, frames and statistics.

mod block;
mod clock;
mod frame;
pub(crate) mod frameworks;
mod keeper;
mod place;
mod terms;
mod tracker_name;
mod usage;
mod warm_up;

pub use gpu_guard_options::{Memory, OnViolation, Rule, Size, Spike, Threads, Watch};

pub(crate) use self::{block::*, clock::*};
pub use self::{frame::*, keeper::*, place::*, terms::*, tracker_name::*, usage::*, warm_up::*};
