//! The host's process table.

use std::collections::{BTreeMap, BTreeSet};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::model::Size;

/// A machine's own memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HostMemory {
    /// What is installed.
    pub total: Size,
    /// What programs could still take without swapping.
    pub available: Size,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub parent: Option<u32>,
    pub name: String,
    pub resident: Size,
}

/// The running processes by id, without their threads.
#[derive(Debug, Default)]
pub(super) struct Table(pub BTreeMap<u32, Entry>);

pub(super) fn read() -> Result<(HostMemory, Table), sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    let mut table = Table::default();
    for (pid, process) in system.processes() {
        if process.status() != ProcessStatus::Zombie {
            let entry = Entry {
                parent: process.parent().map(|parent| parent.as_u32()),
                name: process.name().to_string_lossy().into_owned(),
                resident: process.memory().into(),
            };
            table.0.insert(pid.as_u32(), entry);
        }
    }
    let host = HostMemory {
        total: system.total_memory().into(),
        available: system.available_memory().into(),
    };
    Ok((host, table))
}

impl Table {
    /// The roots and their descendants, each once, with parents before their children.
    pub fn families(&self, roots: &[u32]) -> Vec<u32> {
        let mut children = BTreeMap::<u32, Vec<u32>>::new();
        for (&pid, entry) in &self.0 {
            if let Some(parent) = entry.parent {
                children.entry(parent).or_default().push(pid);
            }
        }
        // A root that descends from another is listed under it, so it is taken last.
        let mut pending = roots.to_vec();
        pending.sort_by_key(|&root| self.ancestors(root).any(|pid| roots.contains(&pid)));
        pending.reverse();
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        while let Some(pid) = pending.pop() {
            if seen.insert(pid) {
                order.push(pid);
                pending.extend(children.get(&pid).into_iter().flatten().rev());
            }
        }
        order
    }

    /// Bounded, since ids that are reused while the table is read can form a cycle.
    fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent = |pid: &u32| self.0.get(pid)?.parent;
        std::iter::successors(parent(&pid), parent).take(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(parents: &[(u32, u32)]) -> Table {
        let entry = |parent| Entry {
            parent: Some(parent),
            name: String::new(),
            resident: Size::ZERO,
        };
        Table(parents.iter().map(|&(pid, of)| (pid, entry(of))).collect())
    }

    #[test]
    fn a_process_that_is_asked_for_twice_is_listed_once_under_its_parent() {
        let table = table(&[(2, 1), (3, 2), (4, 3), (5, 2), (6, 1)]);
        assert_eq!(table.families(&[4, 2, 2]), [2, 3, 4, 5]);
    }

    #[test]
    fn a_cycle_of_parents_ends() {
        assert_eq!(table(&[(2, 3), (3, 2)]).families(&[2]), [2, 3]);
    }
}
