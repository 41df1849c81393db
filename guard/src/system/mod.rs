//! Who holds memory on this machine, and why CUDA does not start. It needs the `system` feature,
//! and works with the guard on or off.
//!
//! ```
//! let usage = gpu_guard::system::usage(&[std::process::id()])?;
//! println!("{usage}");
//! assert!(usage.processes[0].resident.is_some());
//! # Ok::<(), gpu_guard::system::UsageError>(())
//! ```

mod diagnosis;
mod examine;
mod processes;
mod table;
pub(crate) mod usage;

pub use diagnosis::{CudaVersion, Diagnosis, Finding, ParseVersionError, Problem, Severity};
pub use examine::{diagnose, diagnose_for};
pub use processes::HostMemory;
pub use usage::{Gpu, GpuUuid, Process, Totals, Usage, UsageError, usage};
