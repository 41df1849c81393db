//! How the trace format spells the library's values. These spellings never change.

use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::{
    Check, Ending, KeeperKind, Layer, Memory, Place, Reach, Rule, Spike, TrackerName,
};
use crate::report::NoticeKind;

/// A value that is one string in a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Word<T> {
    Known(T),
    /// What a later gpu-guard may have written.
    Unknown(Box<str>),
}

impl<T: Default> Default for Word<T> {
    fn default() -> Self {
        Self::Known(T::default())
    }
}

/// Unless it says otherwise, a value has the word that it has in a JSON report.
pub(crate) trait Spelling: Serialize + de::DeserializeOwned {
    /// What kind of value it is, for messages.
    const KIND: &str;

    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }

    fn read(word: &str) -> Option<Self> {
        Self::deserialize(de::value::StrDeserializer::<de::value::Error>::new(word)).ok()
    }
}

macro_rules! words {
    ($($type:ty: $kind:literal,)+) => {
        $(impl Spelling for $type { const KIND: &str = $kind; })+
    };
}

words! {
    Rule: "rule",
    Check: "check",
    Reach: "choice of threads",
    Ending: "end of a step",
    Memory: "kind of memory",
    Layer: "layer",
    KeeperKind: "kind of keeper",
    NoticeKind: "kind of notice",
}

/// `MEMORY[:DEVICE][/LAYER]`.
impl Spelling for Place {
    const KIND: &str = "place";

    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.write(f)?;
        if let Some(device) = self.device {
            write!(f, ":{device}")?;
        }
        match self.layer {
            Layer::Held => Ok(()),
            Layer::Gauge(number) => write!(f, "/gauge:{number}"),
            Layer::Tracker(name) => write!(f, "/tracker:{name}"),
            layer => write!(f, "/{}", Word::Known(layer)),
        }
    }

    fn read(word: &str) -> Option<Self> {
        let (base, layer) = match word.split_once('/') {
            None => (word, Layer::Held),
            Some((base, layer)) => match layer.split_once(':') {
                Some(("gauge", number)) => (base, Layer::Gauge(number.parse().ok()?)),
                Some(("tracker", name)) => (base, Layer::Tracker(TrackerName::new(name))),
                _ => (base, Layer::read(layer)?),
            },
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

impl<T: Spelling> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.write(f),
            Self::Unknown(word) => f.write_str(word),
        }
    }
}

impl<T: Spelling> Serialize for Word<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Spelling> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<T: Spelling> de::Visitor<'_> for Visitor<T> {
            type Value = Word<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a {}", T::KIND)
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Word<T>, E> {
                Ok(T::read(word).map_or_else(|| Word::Unknown(word.into()), Word::Known))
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
            (
                Place::device(1).at(Layer::Tracker(TrackerName::new("wgpu"))),
                "device:1/tracker:wgpu",
            ),
            (gauge, "device/gauge:2"),
            (Place::device(0).at(Layer::Streams), "device:0/streams"),
            (Place::HEAP.at(Layer::SmallBlocks), "heap/small_blocks"),
        ] {
            assert_eq!(Word::Known(place).to_string(), word);
            assert_eq!(Place::read(word), Some(place));
        }
        for word in ["", "device:", "device:-1", "device:70000", "heap/", "disk"] {
            assert_eq!(Place::read(word), None, "{word}");
        }
    }
}
