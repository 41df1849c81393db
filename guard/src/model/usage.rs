//! What a guard's steps hold in one place: in all, and by site.

use super::{Frame, Place, Size};

/// What a guard's steps hold in one place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Usage {
    /// The device and kind of memory.
    pub place: Place,
    /// What is live, or was when the guard ended.
    pub live: Size,
    /// The most that was live at once.
    pub peak: Size,
    /// The step that first reached the peak.
    #[cfg_attr(feature = "serde", serde(default))]
    pub peak_step: u64,
    /// What was live at the last step's end.
    #[cfg_attr(feature = "serde", serde(default))]
    pub kept: Size,
    /// The allocations after the warm-up. Counters and gauges show none.
    #[cfg_attr(feature = "serde", serde(default))]
    pub allocations: u64,
    /// The same statistics by site, the largest at the peak first. They add up to those above. Counters
    /// and gauges have no sites, and nor have the statistics of a guard that still runs.
    #[cfg_attr(feature = "serde", serde(default))]
    pub sites: Vec<SiteUsage>,
}

/// One site's part in a [`Usage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SiteUsage {
    /// What it held at the place's peak.
    pub at_peak: Size,
    /// In how many blocks.
    pub blocks_at_peak: u64,
    /// What it held at the last step's end.
    pub kept: Size,
    /// Its allocations after the warm-up.
    pub allocations: u64,
    /// The user's frames, innermost first, or the libraries' where the user has none. After a place's
    /// first 1,000 sites it is only the innermost, and sites that share that are one.
    pub frames: Vec<Frame>,
    /// The text of the line at [`Self::location`], if the file could be read.
    pub source: Option<String>,
}

impl SiteUsage {
    /// The innermost frame of the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        Frame::to_blame(&self.frames)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.at_peak += other.at_peak;
        self.blocks_at_peak += other.blocks_at_peak;
        self.kept += other.kept;
        self.allocations += other.allocations;
    }

    /// What puts the largest site first.
    pub(crate) fn order(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.at_peak, self.kept, self.allocations))
    }
}
