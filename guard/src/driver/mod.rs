//! NVIDIA's libraries, found and loaded at run time.
//!
//! Nothing here goes through cudarc, so the guard works beside any version of it, in any link mode,
//! and on a machine that has no CUDA at all.

pub(crate) mod cuda;
pub(crate) mod cupti;
pub(crate) mod nvml;
