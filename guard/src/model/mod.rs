//! Plain data that every other folder speaks in: places, blocks, frames and figures.

mod block;
mod frame;
pub(crate) mod frameworks;
mod keeper;
mod place;
mod terms;
mod tracker_name;
mod usage;
mod warm_up;

pub use gpu_guard_options::{Memory, OnViolation, Rule, Size, Spike, Threads, Watch};

#[cfg_attr(not(feature = "enabled"), allow(unused_imports))]
pub(crate) use self::{block::*, frame::*, keeper::*, place::*, terms::*, warm_up::*};
pub use frame::Frame;
pub use keeper::{Held, Keeper, KeeperKind};
pub use place::{DeviceMemory, Layer, Place};
pub use terms::{Allowed, Check, Reach, Source};
pub use tracker_name::TrackerName;
pub use usage::{SiteUsage, Usage};
pub use warm_up::WarmUp;
