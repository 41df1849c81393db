use super::*;
use crate::system::processes::Entry;

fn mib(count: u64) -> Option<Size> {
    Some(Size::mib(count))
}

fn card(index: u32, processes: &[(u32, Option<Size>)]) -> Card {
    Card {
        index,
        uuid: format!("GPU-{index}"),
        name: "Test card".to_owned(),
        total: mib(8000),
        free: mib(7000),
        used: mib(900),
        processes: Some(processes.iter().copied().collect()),
    }
}

/// A shell (10) runs a trainer (11) that has a worker (12). Process 20 is unrelated.
fn machine(cards: Vec<Card>) -> Facts {
    let entries = [
        (10, 1, "sh"),
        (11, 10, "train"),
        (12, 11, "worker"),
        (20, 1, "other"),
    ];
    let entries = entries.map(|(pid, parent, name)| {
        let entry = Entry {
            parent: Some(parent),
            name: name.to_owned(),
            resident: Size::mib(pid.into()),
        };
        (pid, entry)
    });
    Facts {
        host: HostMemory {
            total: Size::gib(2),
            available: Size::gib(1),
        },
        table: Table(entries.into()),
        cards: Ok(cards),
        visible: Vec::new(),
    }
}

fn measure(facts: &Facts, pids: &[u32]) -> Usage {
    facts.usage(pids, |pid| Some(pid != 10)).unwrap()
}

fn sizes(gpus: &BTreeMap<GpuUuid, Option<Size>>) -> Vec<Option<Size>> {
    gpus.values().copied().collect()
}

#[test]
fn descendants_are_listed_and_added_up() {
    let cards = vec![
        card(0, &[(11, mib(500)), (20, mib(99))]),
        card(1, &[(11, mib(20)), (12, mib(300))]),
    ];
    let usage = measure(&machine(cards), &[10]);
    assert_eq!(usage.totals.resident, mib(33));
    assert_eq!(sizes(&usage.totals.gpus), [mib(500), mib(320)]);
    assert_eq!(
        usage.to_string(),
        "\
host: 1024 MiB available of 2048 MiB
GPU 0: Test card, 900 MiB used and 7000 MiB free of 8000 MiB (GPU-0)
GPU 1: Test card, 900 MiB used and 7000 MiB free of 8000 MiB (GPU-1)

PID  PROCESS     RESIDENT    GPU 0    GPU 1
 10  sh            10 MiB    0 MiB    0 MiB
 11    train       11 MiB  500 MiB   20 MiB
 12      worker    12 MiB    0 MiB  300 MiB
     total         33 MiB  500 MiB  320 MiB
"
    );
}

#[test]
fn a_process_that_nvml_knows_by_the_hosts_id_is_unknown() {
    let usage = measure(&machine(vec![card(0, &[(70_001, mib(500))])]), &[11]);
    assert_eq!(sizes(&usage.processes[0].gpus), [None]);
    assert_eq!(sizes(&usage.totals.gpus), [None]);
    assert!(usage.to_string().contains("11 MiB  unknown"), "{usage}");
}

#[test]
fn a_namesake_of_a_host_process_is_not_given_its_bytes() {
    let facts = machine(vec![card(0, &[(10, mib(500))])]);
    assert_eq!(sizes(&measure(&facts, &[10]).processes[0].gpus), [None]);
    let all = measure(&facts, &[]);
    assert_eq!(all.processes.len(), 1);
    assert_eq!(all.processes[0].name, None);
    assert_eq!(sizes(&all.totals.gpus), [mib(500)]);
}

#[test]
fn a_missing_size_or_list_is_unknown() {
    let mut silent = card(1, &[]);
    silent.processes = None;
    let facts = machine(vec![card(0, &[(12, None)]), silent]);
    assert_eq!(sizes(&measure(&facts, &[12]).totals.gpus), [None, None]);

    let mut facts = facts;
    facts.cards.as_mut().unwrap().remove(0);
    assert_eq!(sizes(&measure(&facts, &[]).totals.gpus), [None]);
}

#[test]
fn without_ids_it_measures_whoever_is_on_a_card() {
    let usage = measure(&machine(vec![card(0, &[(12, mib(1)), (20, mib(2))])]), &[]);
    let pids: Vec<u32> = usage.processes.iter().map(|process| process.pid).collect();
    assert_eq!(pids, [12, 20]);
}

#[test]
fn ordinals_follow_the_uuid_and_not_the_index() {
    let mut facts = machine(vec![card(0, &[]), card(1, &[]), card(2, &[])]);
    facts.visible = vec![(0, "GPU-2".to_owned()), (1, "GPU-0".to_owned())];
    let gpus = measure(&facts, &[]).gpus;
    let ordinals: Vec<_> = gpus.iter().map(|gpu| gpu.ordinal).collect();
    assert_eq!(ordinals, [Some(1), None, Some(0)]);
}

#[test]
fn without_a_gpu_it_gives_the_hosts_memory() {
    let mut facts = machine(Vec::new());
    facts.cards = Err("no NVML".to_owned());
    let usage = measure(&facts, &[11]);
    assert_eq!(usage.totals.resident, mib(23));
    assert!(usage.to_string().contains("GPUs: unknown (no NVML)"));
}

#[test]
fn an_id_that_does_not_run_is_an_error() {
    let error = machine(Vec::new()).usage(&[10, 99], |_| None).unwrap_err();
    assert_eq!(error.to_string(), "no running process has the id 99");
}
