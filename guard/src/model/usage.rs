//! What a guard's steps hold in one place: in all, and by site.

use std::fmt;

use super::{Frame, Ordinal, Place, Size, StepId};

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

/// What the driver and NVML say of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct DeviceTotals {
    pub device: Ordinal,
    /// All that the process holds there.
    pub process: Option<Size>,
    /// These two are of the driver's pool.
    pub reserved: Size,
    pub used: Size,
}

/// How the process's memory on one CUDA device divides. The three parts add up to the total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct DeviceUsage {
    /// The CUDA ordinal.
    pub device: u16,
    /// The latest step when it was read.
    pub step: u64,
    /// All that the process holds, as `nvidia-smi` shows it. `None` where NVML cannot tell the process.
    pub total: Option<Size>,
    /// The live blocks of the guard's sites.
    pub sites: Size,
    /// What the driver's pool has reserved and not lent.
    pub spare_reserve: Size,
    /// All else: the context, kernels, rounding, and blocks from before the guard or inside `allow`.
    pub rest: Option<Size>,
    /// All that the driver's pool has reserved.
    pub pool_reserved: Size,
}

impl DeviceUsage {
    pub(crate) fn new(totals: DeviceTotals, step: StepId, sites: Size) -> Self {
        // A block that a graph has only recorded takes nothing yet.
        let within = |part: Size, room: Option<Size>| room.map_or(part, |room| part.min(room));
        let spare_reserve = within(totals.reserved - totals.used, totals.process);
        let room = totals.process.map(|all| all - spare_reserve);
        let sites = within(sites, room);
        Self {
            device: totals.device,
            step: step.0,
            total: totals.process,
            sites,
            spare_reserve,
            rest: room.map(|room| room - sites),
            pool_reserved: totals.reserved,
        }
    }
}

impl fmt::Display for DeviceUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, sites, spare) = (self.device, self.sites, self.spare_reserve);
        let known = format!("{sites} in sites, {spare} spare in the driver's pool");
        match self.total.zip(self.rest) {
            Some((total, rest)) => write!(
                f,
                "{total} of cuda:{device}: {known}, and {rest} in the rest, such as the context, \
                 kernels and older blocks"
            ),
            None => write!(
                f,
                "{known}, and an unknown rest, since NVML cannot tell this process"
            ),
        }
    }
}
