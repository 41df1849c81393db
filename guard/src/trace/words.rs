//! How the trace format spells the library's values. These spellings never change.

use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Check, Layer, Memory, NoticeKind, Place, Reach, Rule, Source, Spike};

/// A value that is one string in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word<T>(pub T);

pub(crate) trait Spelt: Sized {
    const EXPECTED: &str;

    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
    fn read(word: &str) -> Option<Self>;
}

macro_rules! spell {
    ($type:ident, $expected:literal, $($variant:ident = $word:literal),+) => {
        impl Spelt for $type {
            const EXPECTED: &str = $expected;

            fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                #[allow(unreachable_patterns, reason = "another crate's enums need the last arm")]
                f.write_str(match self {
                    $(Self::$variant => $word,)+
                    _ => "unknown",
                })
            }

            fn read(word: &str) -> Option<Self> {
                match word {
                    $($word => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

spell!(Rule, "a rule", Strict = "strict", NoGrowth = "no_growth");
spell!(
    Check,
    "a check",
    Allocation = "allocation",
    Growth = "growth",
    Spike = "spike"
);
spell!(
    Reach,
    "a choice of threads",
    Current = "current",
    Unguarded = "unguarded",
    All = "all"
);
spell!(
    Memory,
    "a kind of memory",
    Device = "device",
    Pinned = "pinned",
    Managed = "managed",
    Heap = "heap"
);
spell!(
    NoticeKind,
    "a kind of notice",
    NoSteadyStep = "no_steady_step",
    NothingWatched = "nothing_watched",
    UnjudgedThread = "unjudged_thread",
    NoCupti = "no_cupti",
    UnusedSuppression = "unused_suppression"
);

/// `MEMORY[:DEVICE][/LAYER]`.
impl Spelt for Place {
    const EXPECTED: &str = "a place, such as `device:0` or `heap/lent`";

    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.write(f)?;
        if let Some(device) = self.device {
            write!(f, ":{device}")?;
        }
        match self.layer {
            Layer::Held => Ok(()),
            Layer::Lent => f.write_str("/lent"),
            Layer::Counters => f.write_str("/counters"),
            Layer::Gauge(number) => write!(f, "/gauge:{number}"),
            Layer::Graphs => f.write_str("/graphs"),
            Layer::ExecutableGraphs => f.write_str("/executable_graphs"),
        }
    }

    fn read(word: &str) -> Option<Self> {
        let (base, layer) = match word.split_once('/') {
            None => (word, Layer::Held),
            Some((base, "lent")) => (base, Layer::Lent),
            Some((base, "counters")) => (base, Layer::Counters),
            Some((base, "graphs")) => (base, Layer::Graphs),
            Some((base, "executable_graphs")) => (base, Layer::ExecutableGraphs),
            Some((base, other)) => (
                base,
                Layer::Gauge(other.strip_prefix("gauge:")?.parse().ok()?),
            ),
        };
        let (memory, device) = match base.split_once(':') {
            None => (base, None),
            Some((memory, device)) => (memory, Some(device.parse().ok()?)),
        };
        Some(Self {
            memory: Memory::read(memory)?,
            device,
            layer,
        })
    }
}

impl<T: Spelt> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write(f)
    }
}

impl<T: Spelt> Serialize for Word<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Spelt> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<T: Spelt> de::Visitor<'_> for Visitor<T> {
            type Value = Word<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXPECTED)
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Word<T>, E> {
                T::read(word)
                    .map(Word)
                    .ok_or_else(|| E::invalid_value(de::Unexpected::Str(word), &self))
            }
        }

        deserializer.deserialize_str(Visitor(PhantomData))
    }
}

/// A `spike` option other than the default: `"off"` or `{"bytes": N}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Headroom {
    Off,
    Bytes(u64),
}

impl Headroom {
    pub fn of(spike: Spike) -> Option<Self> {
        match spike {
            Spike::Off => Some(Self::Off),
            Spike::Headroom(size) => Some(Self::Bytes(size.get())),
            _ => None,
        }
    }
}

impl From<Headroom> for Spike {
    fn from(headroom: Headroom) -> Self {
        match headroom {
            Headroom::Off => Self::Off,
            Headroom::Bytes(bytes) => Self::Headroom(bytes.into()),
        }
    }
}

/// A [`Source`]: `"heap"`, or `{"driver": "13.0"}` with the version of CUPTI.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Watching {
    Driver(String),
    Counters,
    Allocators,
    Heap,
    Gauge(String),
}

impl From<&Source> for Watching {
    fn from(source: &Source) -> Self {
        match source {
            Source::Driver { cupti } => Self::Driver(cupti.clone()),
            Source::Counters => Self::Counters,
            Source::Allocators => Self::Allocators,
            Source::Heap => Self::Heap,
            Source::Gauge { name } => Self::Gauge(super::format::clip(name)),
        }
    }
}

impl From<Watching> for Source {
    fn from(watching: Watching) -> Self {
        match watching {
            Watching::Driver(cupti) => Self::Driver { cupti },
            Watching::Counters => Self::Counters,
            Watching::Allocators => Self::Allocators,
            Watching::Heap => Self::Heap,
            Watching::Gauge(name) => Self::Gauge { name },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_keep_their_spelling() {
        let gauge = Place {
            memory: Memory::Device,
            device: None,
            layer: Layer::Gauge(2),
        };
        for (place, word) in [
            (Place::HEAP, "heap"),
            (Place::host(Memory::Pinned), "pinned"),
            (Place::host(Memory::Managed).at(Layer::Lent), "managed/lent"),
            (Place::device(3), "device:3"),
            (Place::device(0).at(Layer::Counters), "device:0/counters"),
            (Place::device(0).at(Layer::Graphs), "device:0/graphs"),
            (
                Place::device(0).at(Layer::ExecutableGraphs),
                "device:0/executable_graphs",
            ),
            (gauge, "device/gauge:2"),
        ] {
            assert_eq!(Word(place).to_string(), word);
            assert_eq!(Place::read(word), Some(place));
        }
        for word in ["", "device:", "device:-1", "device:70000", "heap/", "disk"] {
            assert_eq!(Place::read(word), None, "{word}");
        }
    }
}
