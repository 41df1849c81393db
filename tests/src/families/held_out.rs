//! Families that were written after the criterion was settled. Change the criterion for one of these, and
//! it belongs with the others.

use super::Pattern;

pub const HEALTHY: &[Pattern] = &[];

pub const LEAKING: &[Pattern] = &[];
