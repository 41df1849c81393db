//! What NVML, the driver's management library, says about each card and who is on it.

use std::collections::BTreeMap;

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use crate::model::Size;

/// One physical GPU. NVML lists them all, whatever `CUDA_VISIBLE_DEVICES` says.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "system"), allow(dead_code))]
pub(crate) struct Card {
    /// Its number in `nvidia-smi`, which need not be its CUDA ordinal.
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub total: Option<Size>,
    pub free: Option<Size>,
    pub used: Option<Size>,
    /// The bytes of each process on it. In a container the ids may be the host's, or missing.
    pub processes: Option<BTreeMap<u32, Option<Size>>>,
}

/// Every card that answers, or why NVML itself does not.
pub(crate) fn cards() -> Result<Vec<Card>, String> {
    let nvml = Nvml::init().map_err(describe)?;
    let count = nvml.device_count().map_err(describe)?;
    Ok((0..count)
        .filter_map(|index| card(index, &nvml.device_by_index(index).ok()?))
        .collect())
}

/// What this process holds on one card, or on all. NVML stays started, since that takes 20 ms.
#[cfg(feature = "enabled")]
pub(crate) fn own_memory(uuid: Option<&str>) -> Option<Size> {
    static NVML: std::sync::OnceLock<Option<Nvml>> = std::sync::OnceLock::new();
    let nvml = NVML.get_or_init(|| Nvml::init().ok()).as_ref()?;
    // Each list is slow to get, and the first that has the process is enough.
    let on = |device: Result<Device, _>| {
        let device = device.ok()?;
        let lists = LISTS.iter().filter_map(|list| list(&device).ok());
        lists
            .map(|it| merge([entries(it)]))
            .find_map(|it| *it.get(&std::process::id())?)
    };
    match uuid {
        Some(uuid) => on(nvml.device_by_uuid(uuid)),
        None => (0..nvml.device_count().ok()?)
            .filter_map(|index| on(nvml.device_by_index(index)))
            .reduce(|a, b| a + b),
    }
}

fn describe(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => {
            "NVML, which comes with NVIDIA's driver, was not found".to_owned()
        }
        error => format!("NVML did not start: {error}"),
    }
}

fn card(index: u32, device: &Device<'_>) -> Option<Card> {
    let memory = device.memory_info().ok();
    Some(Card {
        index,
        uuid: device.uuid().ok()?,
        name: device.name().unwrap_or_else(|_| "unknown".to_owned()),
        total: memory.as_ref().map(|memory| memory.total.into()),
        free: memory.as_ref().map(|memory| memory.free.into()),
        used: memory.as_ref().map(|memory| memory.used.into()),
        processes: processes(device),
    })
}

type List = fn(&Device<'_>) -> Result<Vec<ProcessInfo>, NvmlError>;

/// Not every card has the last two.
const LISTS: [List; 3] = [
    |device| device.running_compute_processes(),
    |device| device.running_graphics_processes(),
    |device| device.mps_running_compute_processes(),
];

fn processes(device: &Device<'_>) -> Option<BTreeMap<u32, Option<Size>>> {
    let [compute, graphics, mps] = LISTS.map(|list| list(device).map(entries).ok());
    Some(merge([
        compute?,
        graphics.unwrap_or_default(),
        mps.unwrap_or_default(),
    ]))
}

fn entries(list: Vec<ProcessInfo>) -> Vec<(u32, Option<Size>)> {
    let bytes = |process: ProcessInfo| match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => (process.pid, Some(bytes.into())),
        UsedGpuMemory::Unavailable => (process.pid, None),
    };
    list.into_iter().map(bytes).collect()
}

/// Within a list, a process has one entry for each MIG instance, and they add up. A process that
/// both computes and draws is in two lists with the same bytes, which count once.
fn merge<const N: usize>(lists: [Vec<(u32, Option<Size>)>; N]) -> BTreeMap<u32, Option<Size>> {
    let mut merged = BTreeMap::new();
    for list in lists {
        let mut sums = BTreeMap::new();
        for (pid, bytes) in list {
            let sum = sums.entry(pid).or_insert(Some(Size::ZERO));
            *sum = sum.zip(bytes).map(|(sum, bytes)| sum + bytes);
        }
        for (pid, sum) in sums {
            let known: &mut Option<Size> = merged.entry(pid).or_default();
            *known = sum.max(*known);
        }
    }
    merged
}

/// Whether a process has the GPU driver open, as it must to hold GPU memory. `None` where its
/// files cannot be listed: another user's process, or a system without `/proc`.
pub(crate) fn has_driver_open(pid: u32) -> Option<bool> {
    let mut seen = false;
    for entry in std::fs::read_dir(format!("/proc/{pid}/fd")).ok()? {
        match std::fs::read_link(entry.ok()?.path()) {
            Ok(target) => {
                let target = target.to_string_lossy();
                seen |= target.starts_with("/dev/nvidia") || target == "/dev/dxg";
            }
            // It was closed since it was listed.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(_) => return None,
        }
    }
    Some(seen)
}

impl Card {
    /// The processes on it other than this one, largest first, in words.
    pub fn others(&self) -> Vec<String> {
        const MOST: usize = 8;
        let processes = self.processes.iter().flatten();
        let mut others: Vec<_> = processes.filter(|it| *it.0 != std::process::id()).collect();
        others.sort_by_key(|&(_, &bytes)| std::cmp::Reverse(bytes));
        let (named, rest) = others.split_at(others.len().min(MOST));
        let named = named.iter().map(|it| describe_process(*it.0, *it.1));
        let rest = (!rest.is_empty()).then(|| format!("there are {} more", rest.len()));
        named.chain(rest).collect()
    }
}

fn describe_process(pid: u32, bytes: Option<Size>) -> String {
    // A local process with that id and no driver is a namesake of one outside this container.
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm"))
        .ok()
        .filter(|_| has_driver_open(pid) != Some(false))
        .map(|name| format!(" ({})", name.trim().escape_debug()))
        .unwrap_or_default();
    match bytes {
        Some(bytes) => format!("process {pid}{name} holds {bytes}"),
        None => format!("process {pid}{name} holds an unknown amount"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_add_up_and_a_process_in_two_lists_counts_once() {
        let mib = |count| Some(Size::mib(count));
        let compute = vec![
            (1, mib(10)),
            (1, mib(5)),
            (2, mib(7)),
            (3, None),
            (3, mib(1)),
        ];
        let graphics = vec![(2, mib(7)), (4, mib(2))];
        assert_eq!(
            merge([compute, graphics]),
            BTreeMap::from([(1, mib(15)), (2, mib(7)), (3, None), (4, mib(2))])
        );
    }
}
