//! Sizes in bytes, as people type them.
//!
//! The parser is exact integer arithmetic, since one that goes through `f64` rounds large sizes
//! and turns an overflow into a silent maximum.

use std::fmt;
use std::str::FromStr;

/// A number of bytes.
///
/// It parses from `4096`, `1_048_576`, `1MiB`, `1 mib` or `1.5 GB`. `kB`, `MB`, `GB` and `TB` are
/// powers of 1000; `KiB`, `MiB`, `GiB` and `TiB` are powers of 1024. Case does not matter, and a
/// fraction of a byte rounds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(transparent))]
pub struct Size(u64);

impl Size {
    /// No bytes.
    pub const ZERO: Self = Self(0);

    /// That many bytes.
    pub const fn bytes(count: u64) -> Self {
        Self(count)
    }

    /// That many times 1024 bytes, or the largest size if that overflows.
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// That many times 1024 KiB, or the largest size if that overflows.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// That many times 1024 MiB, or the largest size if that overflows.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// The number of bytes.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for Size {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

/// Saturates at the largest size.
impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Saturates at zero.
impl std::ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::ops::SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, |sum, size| sum + size)
    }
}

/// Three significant digits and a binary unit: `512 B`, `4.00 MiB`, `38.2 MiB`.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1024 {
            return f.pad(&format!("{} B", self.0));
        }
        let mut value = self.0 as f64;
        let mut unit = "B";
        for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
            if value >= 1023.5 {
                (value, unit) = (value / 1024.0, larger);
            }
        }
        let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// Text that is not a [`Size`]. The message names the text and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseSizeError {
    given: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    NoNumber,
    Negative,
    Overflow,
    Comma,
    FractionOfBytes,
    BarePrefix(char),
    Unit(String),
}

impl fmt::Display for ParseSizeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid size `{}`: ", self.given)?;
        match &self.cause {
            Cause::NoNumber => write!(f, "expected a number and a unit, such as `256 KiB`"),
            Cause::Negative => write!(f, "a size cannot be negative"),
            Cause::Overflow => write!(f, "it overflows 64 bits"),
            Cause::Comma => write!(
                f,
                "the comma is ambiguous; write decimals as `1.5` and thousands as `1_500`"
            ),
            Cause::FractionOfBytes => write!(
                f,
                "a point without a larger unit is ambiguous; write `1.5 MiB` or `1_500`"
            ),
            Cause::BarePrefix(prefix) => write!(
                f,
                "the unit is ambiguous; write `{prefix}iB` for powers of 1024 or `{prefix}B` for powers of 1000"
            ),
            Cause::Unit(unit) => write!(
                f,
                "unknown unit `{unit}`; expected B, KiB, MiB, GiB, TiB, kB, MB, GB or TB"
            ),
        }
    }
}

impl std::error::Error for ParseSizeError {}

impl FromStr for Size {
    type Err = ParseSizeError;

    fn from_str(text: &str) -> Result<Self, ParseSizeError> {
        parse(text.trim()).map_err(|cause| ParseSizeError {
            given: text.trim().to_owned(),
            cause,
        })
    }
}

fn parse(text: &str) -> Result<Size, Cause> {
    if text.starts_with(['-', '\u{2212}']) {
        return Err(Cause::Negative);
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || "_.,".contains(c));
    let number = text[..text.len() - unit.len()].replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if fraction.contains(',') || (whole.contains(',') && !is_grouped_in_thousands(whole)) {
        return Err(Cause::Comma);
    }
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return Err(Cause::NoNumber);
    }
    let unit = unit_in_bytes(unit.trim())?;
    if unit == 1 && !fraction.is_empty() {
        return Err(Cause::FractionOfBytes);
    }
    let digits = |text: &str| -> Vec<u64> {
        text.chars()
            .filter_map(|c| c.to_digit(10))
            .map(u64::from)
            .collect()
    };
    let part = digits(fraction)
        .iter()
        .rev()
        .fold(0, |rest, d| (d * unit + rest).div_ceil(10));
    digits(whole)
        .iter()
        .try_fold(0u64, |sum, &d| sum.checked_mul(10)?.checked_add(d))
        .and_then(|whole| whole.checked_mul(unit)?.checked_add(part))
        .map(Size)
        .ok_or(Cause::Overflow)
}

/// `1,048,576` can mean only one thing; `1,048` is a decimal in much of the world.
fn is_grouped_in_thousands(digits: &str) -> bool {
    let groups: Vec<&str> = digits.split(',').collect();
    groups.len() > 2
        && (1..=3).contains(&groups[0].len())
        && groups[1..].iter().all(|group| group.len() == 3)
}

fn unit_in_bytes(unit: &str) -> Result<u64, Cause> {
    let lower = unit.to_ascii_lowercase();
    if ["", "b", "byte", "bytes"].contains(&lower.as_str()) {
        return Ok(1);
    }
    for (power, prefix) in (1..).zip("kmgtpe".chars()) {
        match lower.strip_prefix(prefix) {
            Some("ib" | "i") => return Ok(1024u64.pow(power)),
            Some("b") => return Ok(1000u64.pow(power)),
            Some("") => return Err(Cause::BarePrefix(prefix.to_ascii_uppercase())),
            _ => {}
        }
    }
    Err(Cause::Unit(unit.to_owned()))
}

/// How far a step may rise above the baseline's largest rise under `no_growth`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spike {
    /// The headroom is the guard's threshold.
    #[default]
    Threshold,
    /// This much headroom.
    Headroom(Size),
    /// Spikes are not judged. For batches of varying shape.
    Off,
}

impl TryFrom<&str> for Size {
    type Error = ParseSizeError;

    fn try_from(text: &str) -> Result<Self, ParseSizeError> {
        text.parse()
    }
}

impl From<Size> for Spike {
    fn from(headroom: Size) -> Self {
        Self::Headroom(headroom)
    }
}

impl From<u64> for Spike {
    fn from(bytes: u64) -> Self {
        Self::Headroom(Size(bytes))
    }
}

impl TryFrom<&str> for Spike {
    type Error = ParseSizeError;

    fn try_from(text: &str) -> Result<Self, ParseSizeError> {
        text.parse()
    }
}

/// Parses `off` or a size.
impl FromStr for Spike {
    type Err = ParseSizeError;

    fn from_str(text: &str) -> Result<Self, ParseSizeError> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        text.parse().map(Self::Headroom)
    }
}
