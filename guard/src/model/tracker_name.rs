//! The name of a tracker, small enough to be part of every block's place.

use std::fmt;

const LONGEST: usize = 15;

/// What a [`Tracker`](crate::Tracker) calls itself and its devices, such as `wgpu`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrackerName([u8; LONGEST]);

impl TrackerName {
    /// Cuts `name` to fit, and puts `_` for each character that a trace could not hold in a place.
    pub(crate) fn new(name: &str) -> Self {
        let mut bytes = [0; LONGEST];
        for (byte, c) in bytes.iter_mut().zip(name.chars()) {
            let is_plain = c.is_ascii_alphanumeric() || "-.".contains(c);
            *byte = if is_plain { c as u8 } else { b'_' };
        }
        Self(bytes)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).map_or("", |name| name.trim_end_matches('\0'))
    }
}

impl fmt::Display for TrackerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for TrackerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for TrackerName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for TrackerName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|name| Self::new(&name))
    }
}
