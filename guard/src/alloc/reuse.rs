//! Whether pools and caches hand a freed block out again.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Error;
use super::buffer::Device;
use super::raw::Loan;

/// Every float type reads this as a NaN, and every signed integer as -1.
const POISON: u8 = 0xFF;

/// An adaptor inherits this from the allocator below it, when it is made.
#[derive(Clone, Debug)]
pub enum Reuse {
    On,
    Off,
    /// On, and recycled blocks are poisoned and counted.
    Poisoned(Arc<AtomicU64>),
}

impl Reuse {
    pub fn from_environment() -> Result<Self, Error> {
        Self::parse(&std::env::var_os("GPU_GUARD_CACHE").unwrap_or_default())
    }

    fn parse(value: &OsStr) -> Result<Self, Error> {
        let given = value.to_string_lossy();
        let invalid = || Error::invalid("GPU_GUARD_CACHE", &given, "expected `on` or `off`");
        match given.trim().to_ascii_lowercase().as_str() {
            "" | "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            _ => Err(invalid()),
        }
    }

    #[inline]
    pub fn is_off(&self) -> bool {
        matches!(self, Self::Off)
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::On)
    }

    /// Prepares a block that may hold an earlier borrower's data. It counts as recycled only if it
    /// `was_lent` before.
    pub fn prepare(
        &self,
        backend: &impl Device,
        loan: &mut Loan,
        was_lent: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        let Self::Poisoned(count) = self else {
            return Ok(());
        };
        count.fetch_add(was_lent().into(), Ordering::Relaxed);
        backend.fill(loan, POISON)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_takes_on_and_off_as_people_type_them() {
        let is_off = |text: &str| Reuse::parse(text.as_ref()).unwrap().is_off();
        assert!(is_off("off") && is_off(" OFF "));
        assert!(!is_off("on") && !is_off(""));
        assert_eq!(
            Reuse::parse("0".as_ref()).unwrap_err().to_string(),
            "invalid GPU_GUARD_CACHE `0`: expected `on` or `off`"
        );
    }
}
