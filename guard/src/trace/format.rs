//! Version 1 of the trace format, which `docs/traces.md` describes.
//!
//! Every later gpu-guard must read what this writes, so values take the forms of [`super::words`], which
//! never change. A new field needs a default. A change that would make an older reader judge wrongly
//! needs a new version.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::words::{Headroom, Word};
use crate::model::{
    Check, Ending, GuardId, KeeperKind, Memory, Place, Reach, Rule, Size, Source, StackId, StepId,
};
use crate::report::NoticeKind;

pub(crate) const FORMAT: &str = "gpu-guard-trace";
pub(crate) const VERSION: u64 = 1;
pub(crate) const EXTENSION: &str = "jsonl";

/// No line is longer. The writer keeps to it with [`clip`].
pub(crate) const LONGEST_LINE: Size = Size::mib(1);
const LONGEST_TEXT: Size = Size::bytes(LONGEST_LINE.get() / 64);

/// Text that the program chose, cut to a length that keeps any record within a line.
pub(crate) fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT.get() as usize)].to_owned()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The first line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub format: String,
    pub version: u64,
    /// The version of gpu-guard that wrote it.
    pub writer: String,
    pub program: String,
    pub host: String,
    pub pid: u32,
    pub started_unix_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub rank: Option<u32>,
    /// How many ranks the job has.
    #[serde(skip_serializing_if = "is_default")]
    pub ranks: Option<u32>,
}

/// Any other line: an object whose one key is the kind.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Frame(Frame),
    Stack(Stack),
    Guard(Guard),
    Suppression(Suppression),
    Watched(Watched),
    Rearm {
        guard: GuardId,
    },
    Begin(Begin),
    End(End),
    Alloc(Alloc),
    Free(Free),
    FreeOlder(FreeOlder),
    Refuse(Refuse),
    Keepers(Searched),
    Violation(Violation),
    OutOfMemory {
        guard: GuardId,
        step: StepId,
        text: String,
    },
    Notice(Notice),
    Finish {
        guard: GuardId,
    },
    /// The file is full. Only `violation`, `out_of_memory`, `exit` and more of these follow.
    Limit {
        bytes: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        dropped: Dropped,
    },
    Exit {},
}

/// How many verdicts have so far found no room in a full file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Dropped {
    pub violations: u32,
    pub out_of_memory: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub id: u32,
    pub function: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<u32>,
    /// Absent for the user's own code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub library: Option<String>,
    /// The line's text, for the user's own code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
}

/// It may follow its first `alloc`, but it precedes the next `end` or `refuse`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub id: StackId,
    /// Innermost first.
    pub frames: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Guard {
    pub id: GuardId,
    pub name: String,
    pub rule: Word<Rule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub warmup: Option<u64>,
    pub threshold: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spike: Option<Headroom>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub patience: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_adaptive: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub peak: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Vec<Word<Memory>>>,
    /// Whether it is a `#[warm_up]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_warm_up: bool,
    /// The `#[warm_up]` that it carries on from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<GuardId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Suppression {
    pub guard: GuardId,
    pub frame: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Option<u64>,
    /// The entry's `file:line`.
    pub origin: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Watched {
    pub guard: GuardId,
    pub sources: Vec<Watching>,
}

/// A [`Source`]: `"heap"`, or `{"driver": "13.0"}` with the version of CUPTI.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Watching {
    Driver(String),
    Counters,
    Allocators,
    Heap,
    Keepers,
    Gauge(String),
    Trackers(Vec<String>),
    #[serde(untagged)]
    Unknown(serde_json::Value),
}

impl From<&Source> for Watching {
    fn from(source: &Source) -> Self {
        match source {
            Source::Driver { cupti } => Self::Driver(cupti.clone()),
            Source::Counters => Self::Counters,
            Source::Allocators => Self::Allocators,
            Source::Heap => Self::Heap,
            Source::Keepers => Self::Keepers,
            Source::Trackers { names } => Self::Trackers(names.clone()),
            Source::Gauge { name } => Self::Gauge(clip(name)),
        }
    }
}

/// The error is the text of a source that is not known.
impl TryFrom<Watching> for Source {
    type Error = String;

    fn try_from(watching: Watching) -> Result<Self, String> {
        Ok(match watching {
            Watching::Driver(cupti) => Self::Driver { cupti },
            Watching::Counters => Self::Counters,
            Watching::Allocators => Self::Allocators,
            Watching::Heap => Self::Heap,
            Watching::Keepers => Self::Keepers,
            Watching::Trackers(names) => Self::Trackers { names },
            Watching::Gauge(name) => Self::Gauge { name },
            Watching::Unknown(other) => return Err(other.to_string().replace('"', "")),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Begin {
    pub guard: GuardId,
    pub step: StepId,
    pub threads: Word<Reach>,
    /// Microseconds since the header's time, here and below.
    #[serde(default)]
    pub us: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct End {
    pub guard: GuardId,
    pub step: StepId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub how: Word<Ending>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Reading>,
    #[serde(default)]
    pub us: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub place: Word<Place>,
    pub used: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transient: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: u64,
}

/// The open steps that an event belongs to.
pub(crate) type Steps = SmallVec<[Step; 1]>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub guard: GuardId,
    /// Zero is the time between two steps.
    pub step: StepId,
    /// The allocating thread, where it is not the step's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thread: Option<Thread>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub id: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Alloc {
    /// Addresses are reused, even before their free is on record. This is not.
    pub block: u64,
    pub place: Word<Place>,
    #[serde(default)]
    pub address: u64,
    pub size: u64,
    /// Zero for none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: StackId,
    #[serde(rename = "in", default, skip_serializing_if = "SmallVec::is_empty")]
    pub steps: Steps,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<Allowed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub captured: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refilled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shrunk: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    #[serde(default)]
    pub us: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Allowed {
    pub guard: GuardId,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Free {
    pub block: u64,
    #[serde(rename = "in", default, skip_serializing_if = "SmallVec::is_empty")]
    pub steps: Steps,
    #[serde(default)]
    pub us: u64,
}

/// The free of a block that has no `alloc`, in steps of guards that are younger than it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FreeOlder {
    pub place: Word<Place>,
    pub size: u64,
    #[serde(rename = "in")]
    pub steps: Steps,
}

/// An allocation that the wrapping allocator checked before making it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Refuse {
    pub guard: GuardId,
    pub step: StepId,
    pub place: Word<Place>,
    pub size: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: StackId,
}

/// A replay has no heap to scan, so it is told what keepers the live guard found. This
/// follows the `end` of the step whose verdict it explains, and precedes the guard's `finish`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Searched {
    pub guard: GuardId,
    pub step: StepId,
    pub place: Word<Place>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<Found>,
    /// Why the memory could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Found {
    pub kind: Word<KeeperKind>,
    pub steps: u64,
    pub bytes: u64,
    pub shared: u64,
    pub lines: u64,
    /// A frame, and its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest: Option<(u32, u64)>,
    pub frames: Vec<u32>,
}

/// What the live guard said. A replay reaches its own verdicts.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Violation {
    pub guard: GuardId,
    pub check: Word<Check>,
    pub step: StepId,
    pub place: Word<Place>,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    pub text: String,
    /// Whether the guard panics for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub panics: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub guard: GuardId,
    pub kind: Word<NoticeKind>,
    pub message: String,
}
