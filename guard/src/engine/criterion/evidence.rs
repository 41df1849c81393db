//! What the criterion concludes, and the evidence for it.

/// Whether a site keeps gaining for as long as the run goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Healthy,
    /// It is gaining, but may yet stop.
    InDoubt(Doubt, Evidence),
    Leak(Evidence),
}

/// Why growth is not called a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It gains less than it did.
    Slowing,
    /// It has gained too few times, too unevenly or for too short a part of the run.
    Sparse,
    /// Its blocks grow, but each has done so only a few times, as in sessions that are still young.
    Young,
    /// It grows as the KV cache of one generation does, inside a library of models.
    Generation,
}

/// How a site grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Blocks outlive all those that the site has freed.
    BlocksPileUp,
    /// The oldest blocks are freed, but more arrive than leave.
    QueueLengthens,
    /// Blocks are replaced by larger ones.
    BlockSwells,
    /// A block is replaced by a multiple of itself, at the intervals that steady filling gives.
    VecDoubles,
    /// A counter or a gauge rises.
    TotalRises,
}

/// The growth that a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    pub shape: Shape,
    /// The bytes gained. A pile leaves out the blocks that are young enough to be freed yet.
    pub bytes: u64,
    /// The blocks gained. It is zero where blocks are replaced, and for a total.
    pub blocks: u64,
    /// The mean gain since it began.
    pub bytes_per_step: f64,
    /// The step where it began, to within about 1/32 of the run.
    pub since_step: u64,
}

impl Verdict {
    /// The same, with its steps numbered as the guard's, of which the criterion did not see the first `origin`.
    pub fn after(mut self, origin: u64) -> Self {
        if let Self::InDoubt(_, evidence) | Self::Leak(evidence) = &mut self {
            evidence.since_step = evidence.since_step.saturating_add(origin);
        }
        self
    }

    /// The graver of this and the verdict of a rougher test, which cannot tell that growth is slowing or young.
    pub(super) fn or_rougher(self, rougher: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Leak(_) | Self::InDoubt(Doubt::Slowing | Doubt::Young, _) => self,
            _ => self.or_graver(rougher()),
        }
    }

    /// The graver of two verdicts, or this one if they are equally grave.
    pub(super) fn or_graver(self, other: Self) -> Self {
        match (self, other) {
            (Self::Healthy, _) | (Self::InDoubt(..), Self::Leak(_)) => other,
            _ => self,
        }
    }
}
