//! What the parent and its workers tell each other, as lines of JSON. `torch_worker.py` speaks it too.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const WORKER_FLAG: &str = "--worker";

/// With this first argument, the benchmark is the `gpu-guard` program.
pub const REPORT_COMMAND: &str = "report";

/// Tells a reply from whatever else a worker prints.
pub const REPLY_PREFIX: &str = "reply: ";

/// How long a worker runs before the next has its turn.
pub const TURN: Duration = Duration::from_millis(20);

/// What a worker is started for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Is ready with the name of the GPU.
    NameGpu,
    /// Is ready with the path of the CUPTI that a guard loads.
    FindCupti,
    EmptyStep(Form),
    Train(Watcher),
    Candle(Watcher),
    /// The same model, with batches of varying size.
    VaryingCandle(Watcher),
    /// The same model after a leak that starts at step 5,000, which `watch = "adaptive"` names if it is watched.
    CandleAfterLeak(Mode),
    /// The same model under `no_growth` and under `no_leak`, by turns, after so many steps of `no_leak`.
    CandleRules(usize),
    Allocation(Watcher),
    SmallBlocks(HostAllocator),
    Threads(usize),
    /// This many threads, each of which allocates on a CUDA stream of its own.
    Streams(usize, Watcher),
    Requests(Load),
    /// Serves one sample of requests and ends, so that there is a trace of them.
    RecordRequests(Load),
    ReplayRequests(Load),
    LiveGuards(usize),
    /// A tracker that is dropped beside this many blocks of another.
    DroppedTracker(u64),
    OwnMemory(Policy),
    /// A leak of this many blocks, beside this many MiB of plain numbers.
    Scan(usize, u64),
    /// This many threads, each with a guard and a leak, beside a large heap.
    ScanningGuards(usize),
    /// A `Vec` that reserves this many MiB more than it holds.
    Reserve(u64),
}

/// The requests that a server has to answer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    pub handler: Handler,
    pub in_flight: usize,
}

/// The attribute of the function that answers a request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Handler {
    Unguarded,
    /// The one that `docs/servers.md` shows.
    Production,
    NoGrowth,
}

/// How a step is written.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Form {
    Closure,
    Function,
    Loop,
    /// A closure under `watch = "counters"`, with a CUDA context.
    Counters,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Watcher {
    Nothing,
    EmptyCallback(PathBuf),
    /// `gpu-guard run`, which the worker is started under.
    Injected,
    Guard,
    Counters,
    /// A guard under `no_leak` and `watch = "adaptive"`.
    Adaptive,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum HostAllocator {
    System,
    Heap,
    Dhat,
}

/// A guard's `on_violation`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Policy {
    Panic,
    Warn,
    Collect,
    /// `panic` under `no_leak`, where each event is a whole step.
    NoLeak,
}

/// Whether a turn runs under the worker's watcher, where that can be set aside.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Bare,
    Watched,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Is answered with the nanoseconds that one operation takes.
    Turn(Mode),
    /// Is answered with the resident bytes once there have been this many events in all.
    ResidentAfter(u64),
    /// Is answered with the most bytes that have been resident.
    PeakResident,
    /// Is answered with `Done` if the worker measured what it was meant to.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Ready(String),
    Figure(f64),
    Done,
    Absent(Absent),
}

/// Why there is no figure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Absent {
    /// The machine or the build lacks something.
    Skipped(String),
    Failed(String),
}

pub type Outcome<T = ()> = Result<T, Absent>;

pub fn failed(cause: impl fmt::Display) -> Absent {
    Absent::Failed(cause.to_string())
}

pub fn json(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages are plain data")
}

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped(reason) => write!(f, "skipped: {reason}"),
            Self::Failed(cause) => write!(f, "FAILED: {cause}"),
        }
    }
}
