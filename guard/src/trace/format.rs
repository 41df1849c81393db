//! Version 1 of the trace format, which `docs/traces.md` describes.
//!
//! Every later gpu-guard must read what this writes, so values take the forms of [`super::words`], which
//! never change. A new field needs a default. A change that would make an older reader judge wrongly
//! needs a new version.

use serde::{Deserialize, Serialize};

use super::words::{Headroom, Word};
use crate::model::{
    Check, DeviceTotals, Ending, GuardId, KeeperKind, Layer, Memory, Place, Reach, Rule, Size,
    Source, StackId, StepId,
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
    SetUpEnded {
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
    Devices {
        guard: GuardId,
        devices: Vec<DeviceTotals>,
    },
    Finish {
        guard: GuardId,
        /// Whether a panic was unwinding its thread.
        #[serde(default, skip_serializing_if = "is_default")]
        panicking: bool,
    },
    /// The file is full. Only `violation`, `out_of_memory`, `exit` and more of these follow.
    Limit {
        bytes: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        dropped: Dropped,
    },
    Exit {
        /// Zero if it is not known.
        #[serde(default, skip_serializing_if = "is_default")]
        status: i32,
        /// The signal that ends the process.
        #[serde(default, skip_serializing_if = "is_default")]
        signal: Option<i32>,
    },
}

/// How many verdicts have so far found no room in a full file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Dropped {
    pub violations: u32,
    pub out_of_memory: u32,
}

/// The open steps that an event belongs to.
pub(crate) type Steps = Vec<Step>;

/// Declares the records' types. A field with `?` is left out where it has its default, as in `docs/traces.md`.
macro_rules! records {
    ($($(#[$doc:meta])* struct $name:ident {
        $($(#[$meta:meta])* $field:ident $(? $($optional:lifetime)?)?: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        pub(crate) struct $name {$(
            $(#[$meta])*
            $($($optional)? #[serde(default, skip_serializing_if = "is_default")])?
            pub $field: $type,
        )*}
    )*};
}

records! {
    struct Frame {
        id: u32,
        function: String,
        file?: Option<String>,
        line?: Option<u32>,
        column?: Option<u32>,
        /// Absent for the user's own code.
        library?: Option<String>,
        /// The line's text, for the user's own code.
        source?: Option<String>,
    }

    /// It may follow its first `alloc`, but it precedes the next `end` or `refuse`.
    struct Stack {
        id: StackId,
        /// Innermost first.
        frames: Vec<u32>,
    }

    struct Guard {
        id: GuardId,
        name: String,
        rule: Word<Rule>,
        warmup?: Option<u64>,
        threshold: u64,
        /// Whether the user wrote the threshold, although it is the rule's default.
        is_threshold_written?: bool,
        spike?: Option<Headroom>,
        patience?: Option<u64>,
        is_adaptive?: bool,
        finds_steps?: bool,
        is_injected?: bool,
        peak?: Option<u64>,
        memory?: Option<Vec<Word<Memory>>>,
        /// Whether it is a `#[warm_up]`.
        is_warm_up?: bool,
        /// The `#[warm_up]` that it carries on from.
        after?: Option<GuardId>,
    }

    struct Suppression {
        guard: GuardId,
        frame: String,
        reason: String,
        max?: Option<u64>,
        /// The entry's `file:line`.
        origin: String,
    }

    struct Watched {
        guard: GuardId,
        sources: Vec<Watching>,
    }

    struct Begin {
        guard: GuardId,
        step: StepId,
        threads: Word<Reach>,
        /// Microseconds since the header's time, here and below.
        #[serde(default)]
        us: u64,
    }

    struct End {
        guard: GuardId,
        step: StepId,
        how?: Word<Ending>,
        readings?: Vec<Reading>,
        #[serde(default)]
        us: u64,
    }

    struct Reading {
        place: Word<Place>,
        used: u64,
        transient?: Option<u64>,
        most_transient?: Option<u64>,
        allowed?: u64,
    }

    struct Step {
        guard: GuardId,
        /// Zero is the time between two steps.
        step: StepId,
        /// The allocating thread, where it is not the step's own.
        thread?: Option<Thread>,
    }

    struct Thread {
        id: u64,
        name?: Option<String>,
    }

    struct Alloc {
        /// Addresses are reused, even before their free is on record. This is not.
        block: u64,
        place: Word<Place>,
        #[serde(default)]
        address: u64,
        size: u64,
        /// Zero for none.
        stack?: StackId,
        #[serde(rename = "in")]
        steps?: Steps,
        allowed?: Vec<Allowed>,
        captured?: bool,
        refilled?: bool,
        shrunk?: bool,
        label?: Option<String>,
        #[serde(default)]
        us: u64,
    }

    struct Allowed {
        guard: GuardId,
        reason: String,
    }

    struct Free {
        block: u64,
        #[serde(rename = "in")]
        steps?: Steps,
        /// Whether the freeing thread is one that has begun no step.
        by_worker?: bool,
        #[serde(default)]
        us: u64,
    }

    /// The free of a block that has no `alloc`, in steps of guards that are younger than it.
    struct FreeOlder {
        place: Word<Place>,
        size: u64,
        #[serde(rename = "in")]
        steps: Steps,
    }

    /// An allocation that the wrapping allocator checked before making it.
    struct Refuse {
        guard: GuardId,
        step: StepId,
        place: Word<Place>,
        size: u64,
        stack?: StackId,
    }

    /// A replay has no heap to scan, so it is told what keepers the live guard found. This
    /// comes after the `end` of the step whose verdict it explains, and before the guard's `finish`.
    struct Searched {
        guard: GuardId,
        step: StepId,
        place: Word<Place>,
        found?: Vec<Found>,
        /// Why the memory could not be read.
        refused?: Option<String>,
    }

    struct Found {
        kind: Word<KeeperKind>,
        steps: u64,
        bytes: u64,
        shared: u64,
        lines: u64,
        /// A frame, and its bytes.
        largest?: Option<(u32, u64)>,
        frames: Vec<u32>,
    }

    /// What the live guard said. A replay reaches its own verdicts.
    struct Violation {
        guard: GuardId,
        check: Word<Check>,
        step: StepId,
        place: Word<Place>,
        bytes: u64,
        file?: Option<String>,
        line?: Option<u32>,
        text: String,
        /// Whether the guard panics for it.
        panics?: bool,
    }

    struct Notice {
        guard: GuardId,
        kind: Word<NoticeKind>,
        message: String,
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
    Keepers,
    Gauge(String),
    Trackers(Vec<String>),
    Remainders {
        judged: Vec<Layer>,
        unseen: Vec<Layer>,
        frameworks: Vec<String>,
    },
    #[serde(untagged)]
    Unknown(serde_json::Value),
}

impl From<&Source> for Watching {
    fn from(source: &Source) -> Self {
        match source.clone() {
            Source::Driver { cupti } => Self::Driver(cupti),
            Source::Counters => Self::Counters,
            Source::Allocators => Self::Allocators,
            Source::Heap => Self::Heap,
            Source::Keepers => Self::Keepers,
            Source::Trackers { names } => Self::Trackers(names),
            Source::Gauge { name } => Self::Gauge(clip(&name)),
            Source::Remainders {
                judged,
                unseen,
                frameworks,
            } => Self::Remainders {
                judged,
                unseen,
                frameworks,
            },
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
            Watching::Remainders {
                judged,
                unseen,
                frameworks,
            } => Self::Remainders {
                judged,
                unseen,
                frameworks,
            },
            Watching::Unknown(other) => return Err(other.to_string().replace('"', "")),
        })
    }
}
