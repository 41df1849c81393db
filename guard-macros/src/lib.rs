//! The attributes of gpu-guard.
