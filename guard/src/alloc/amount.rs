//! Amounts of memory that may depend on the device.

use super::raw::{ALIGNMENT, PAGE};
use super::{Backend, Error};
use crate::model::Size;

/// The driver and its libraries need the rest of the device.
const MOST_TO_PREALLOCATE: f64 = 0.95;

/// A size, or a fraction of the device. Both `Size::gib(2)` and `0.5` convert to it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Amount {
    /// This many bytes.
    Size(Size),
    /// This part of the device's total memory: above 0, and at most 1.
    Fraction(f64),
}

impl From<Size> for Amount {
    fn from(size: Size) -> Self {
        Self::Size(size)
    }
}

impl From<f64> for Amount {
    fn from(fraction: f64) -> Self {
        Self::Fraction(fraction)
    }
}

impl Amount {
    /// A fraction counts for at most `clip`.
    fn on(self, device: &impl Backend, setting: &'static str, clip: f64) -> Result<Size, Error> {
        let fraction = match self {
            Self::Size(size) => return Ok(size),
            Self::Fraction(fraction) => fraction,
        };
        if !(fraction > 0.0 && fraction <= 1.0) {
            let reason = "a fraction of the device must be above 0 and at most 1";
            return Err(Error::invalid(setting, fraction, reason));
        }
        let total = device.device_memory()?.total.get();
        let bytes = (total as f64 * fraction.min(clip)) as u64;
        let unit = if bytes < PAGE { ALIGNMENT } else { PAGE };
        Ok(Size::bytes((bytes - bytes % unit).max(ALIGNMENT)))
    }
}

/// A starting size and a cap, as the user gave them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub start: Option<Amount>,
    pub cap: Option<Amount>,
}

impl Limits {
    /// The starting size and the cap on this device.
    pub fn resolve(self, backend: &impl Backend) -> Result<(Size, Option<Size>), Error> {
        let start = self.start.unwrap_or(Amount::Size(Size::ZERO));
        let start = start.on(backend, "preallocation", MOST_TO_PREALLOCATE)?;
        let cap = self.cap.map(|cap| cap.on(backend, "cap", 1.0));
        match cap.transpose()? {
            Some(cap) if cap.get() < ALIGNMENT => {
                Err(Error::invalid("cap", cap, "the smallest block takes 256 B"))
            }
            Some(cap) if start > cap => Err(Error::invalid(
                "preallocation",
                start,
                format!("it is above the cap of {cap}"),
            )),
            cap => Ok((start, cap)),
        }
    }
}
