//! Host and GPU memory by process.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::processes::{self, HostMemory, Table};
use crate::model::Size;
use crate::sys::nvml::{self, Card};

/// The memory of some processes and their descendants. `Display` gives a table.
///
/// Throughout, `None` means that the number is unknown. It never stands for zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Usage {
    /// The machine's own memory.
    pub host: HostMemory,
    /// Every GPU of the machine, whatever `CUDA_VISIBLE_DEVICES` says.
    pub gpus: Vec<Gpu>,
    /// Why `gpus` is empty, if NVML could not be asked.
    pub gpu_error: Option<String>,
    /// The processes, with parents before their children.
    pub processes: Vec<Process>,
    /// The sums over `processes`.
    pub totals: Totals,
}

/// A GPU's identity, which is the same in every process: `GPU-` and 32 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct GpuUuid(String);

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One physical GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Gpu {
    /// Its identity.
    pub uuid: GpuUuid,
    /// Its number in `nvidia-smi`.
    pub index: u32,
    /// Its CUDA ordinal in the calling process, if that has started CUDA and can see it.
    pub ordinal: Option<u16>,
    /// Its model.
    pub name: String,
    /// Its memory.
    pub total: Option<Size>,
    /// What all processes hold of it.
    pub used: Option<Size>,
    /// What is left. The driver reserves the rest.
    pub free: Option<Size>,
}

/// One process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its parent's id.
    pub parent: Option<u32>,
    /// Its name, unless it runs outside this container.
    pub name: Option<String>,
    /// Its resident host memory, pages that it shares included.
    pub resident: Option<Size>,
    /// What it holds on each GPU, its context included.
    pub gpus: BTreeMap<GpuUuid, Option<Size>>,
}

/// Sums over processes. A sum with an unknown term is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Totals {
    /// Resident host memory. A page counts once for each process that shares it.
    pub resident: Option<Size>,
    /// The bytes on each GPU.
    pub gpus: BTreeMap<GpuUuid, Option<Size>>,
}

/// Why [`usage`] has no statistics.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UsageError {
    /// No running process has that id.
    #[error("no running process has the id {0}")]
    NoSuchProcess(u32),
    /// The system's processes cannot be listed, for that reason.
    #[error("cannot list this system's processes: {0}")]
    Unsupported(String),
}

/// Measures the processes `pids` and their descendants. With no ids, it measures every process
/// that is on a GPU, and their descendants. With no GPU it gives the host's statistics.
///
/// It does not start CUDA and takes no GPU memory.
pub fn usage(pids: &[u32]) -> Result<Usage, UsageError> {
    measure(pids, None)
}

/// As [`usage`], without the process `leave_out`.
pub(crate) fn measure(pids: &[u32], leave_out: Option<u32>) -> Result<Usage, UsageError> {
    let (host, mut table) =
        processes::read().map_err(|error| UsageError::Unsupported(error.to_string()))?;
    table.0.retain(|&pid, _| Some(pid) != leave_out);
    let facts = Facts {
        host,
        table,
        cards: nvml::cards(),
        visible: super::examine::started_devices(),
    };
    facts.usage(pids, nvml::has_driver_open)
}

struct Facts {
    host: HostMemory,
    table: Table,
    cards: Result<Vec<Card>, String>,
    /// The UUID behind each CUDA ordinal of this process.
    visible: Vec<(u16, String)>,
}

impl Facts {
    fn usage(
        &self,
        pids: &[u32],
        has_driver_open: impl Fn(u32) -> Option<bool>,
    ) -> Result<Usage, UsageError> {
        let cards = self.cards.as_deref().unwrap_or_default();
        let processes = cards.iter().flat_map(|card| &card.processes);
        let listed: BTreeSet<u32> = processes.flat_map(BTreeMap::keys).copied().collect();
        // NVML gives the host's ids in some containers, and a process here may have the same one.
        let is_local = |pid| self.table.0.contains_key(&pid) && has_driver_open(pid) != Some(false);
        let (roots, foreign): (Vec<u32>, Vec<u32>) = match pids {
            [] => listed.iter().partition(|&&pid| is_local(pid)),
            pids => (pids.to_vec(), Vec::new()),
        };
        if let Some(&pid) = roots.iter().find(|pid| !self.table.0.contains_key(pid)) {
            return Err(UsageError::NoSuchProcess(pid));
        }

        let on_each = |bytes: &dyn Fn(&Card) -> Option<Size>| -> BTreeMap<_, _> {
            let pair = |card: &Card| (GpuUuid(card.uuid.clone()), bytes(card));
            cards.iter().map(pair).collect()
        };
        let local = self.table.families(&roots).into_iter().map(|pid| {
            let (entry, open) = (&self.table.0[&pid], has_driver_open(pid));
            Process {
                pid,
                parent: entry.parent,
                name: Some(entry.name.clone()),
                resident: Some(entry.resident),
                gpus: on_each(&|card| bytes_on(card, pid, listed.contains(&pid), open)),
            }
        });
        let foreign = foreign.into_iter().map(|pid| Process {
            pid,
            parent: None,
            name: None,
            resident: None,
            gpus: on_each(&|card| bytes_on(card, pid, true, None)),
        });
        let processes: Vec<Process> = local.chain(foreign).collect();

        let totals = Totals {
            resident: processes.iter().map(|process| process.resident).sum(),
            gpus: on_each(&|card| {
                let uuid = GpuUuid(card.uuid.clone());
                // With no list of the card's processes, an empty sum would pass for zero.
                let sum = processes.iter().map(|process| process.gpus[&uuid]).sum();
                Option::filter(sum, |_| card.processes.is_some() || !pids.is_empty())
            }),
        };
        Ok(Usage {
            host: self.host,
            gpus: cards.iter().map(|card| self.gpu(card)).collect(),
            gpu_error: self.cards.as_ref().err().cloned(),
            processes,
            totals,
        })
    }

    fn gpu(&self, card: &Card) -> Gpu {
        let visible = self.visible.iter().find(|(_, uuid)| *uuid == card.uuid);
        Gpu {
            uuid: GpuUuid(card.uuid.clone()),
            index: card.index,
            ordinal: visible.map(|&(ordinal, _)| ordinal),
            name: card.name.clone(),
            total: card.total,
            used: card.used,
            free: card.free,
        }
    }
}

/// Absence from a card's list is no proof of zero, since NVML may know the process by another id.
/// Zero takes evidence: the process has no driver open, or NVML knows its id on another card.
fn bytes_on(card: &Card, pid: u32, listed: bool, driver_open: Option<bool>) -> Option<Size> {
    match (listed, driver_open) {
        (false, Some(false)) => Some(Size::ZERO),
        (false, _) | (true, Some(false)) => None,
        (true, _) => *card
            .processes
            .as_ref()?
            .get(&pid)
            .unwrap_or(&Some(Size::ZERO)),
    }
}

#[cfg(test)]
mod tests;
