//! Busy threads, a system that refuses, and the variable as people type it.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpu_guard::KeeperKind::Collection;
use gpu_guard::{Guard, Rule};
use gpu_guard_tests::child::{in_child, in_child_under, this_binary};
use gpu_guard_tests::verdict::*;

use crate::{ON, Tensor, assert_keeps, collecting, only, run, with_keepers};

/// Allocates, writes, grows and frees blocks of all sizes, and checks that they hold what it wrote.
fn churn(seed: u64, is_over: &AtomicBool) {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(seed), HashMap::new());
    while !is_over.load(Relaxed) {
        let (key, words) = (random.u64(..32), 1 << random.u32(..16));
        let block: &mut Vec<u64> = blocks.entry(key).or_default();
        assert!(block.iter().step_by(61).all(|&word| word == key));
        match random.bool() {
            true => block.resize(words, key),
            false => *block = black_box(vec![key; words]),
        }
        block.shrink_to_fit();
        thread::yield_now();
    }
}

#[test]
fn the_keeper_is_found_while_16_threads_allocate_write_and_free() {
    with_keepers(|| {
        static IS_OVER: AtomicBool = AtomicBool::new(false);
        let threads: Vec<_> = (0..16)
            .map(|seed| thread::spawn(move || churn(seed, &IS_OVER)))
            .collect();
        for _ in 0..5 {
            let mut kept = Vec::new();
            let report = run(|_| kept.push(Tensor::new(32 * KIB))); // keeps: busy
            assert_keeps(only(&report), Collection, "busy");
        }
        IS_OVER.store(true, Relaxed);
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn guards_on_several_threads_each_find_their_own_keeper() {
    with_keepers(|| {
        let leak = || {
            let mut kept = Vec::new();
            let report = run(|_| kept.push(Tensor::new(32 * KIB))); // keeps: each
            assert_keeps(only(&report), Collection, "each");
            assert_eq!(only(&report).keepers[0].bytes.get() as usize / MIB, 2);
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(leak))));
    });
}

#[test]
fn spare_capacity_holds_no_stale_pointers() {
    with_keepers(|| {
        for words in [8, 10_000, 100_000, 100_000] {
            drop(black_box(vec![usize::MAX; 2 * words]));
            let mut block = Vec::<usize>::with_capacity(words);
            block.reserve_exact(2 * words);
            // SAFETY: in this mode `Heap` has written all of the block.
            unsafe { block.set_len(2 * words) };
            assert!(black_box(block).iter().all(|&word| word == 0));
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn spare_capacity_is_not_made_resident() {
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let kib = status
            .split_once("VmRSS:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        kib.unwrap().parse::<usize>().unwrap() * KIB
    };
    with_keepers(|| {
        let before = resident();
        let blocks = [1024, 30, 30, 30, 30].map(|mib| {
            let mut block = black_box(vec![1u64; 100]);
            block.reserve(mib * MIB / 8);
            block
        });
        assert!(resident() < before + 30 * MIB, "{}", resident() - before);
        black_box(blocks);
    });
}

/// Has the kernel refuse this thread's `process_vm_readv`, as a container's profile may.
#[cfg(target_os = "linux")]
fn forbid_reading() {
    use libc::*;
    let statement = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        statement(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        statement(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv as u32, 1),
        statement(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
        statement(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the kernel copies the program during the call.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn where_the_system_refuses_the_report_says_so_and_the_verdict_stands() {
    with_keepers(|| {
        forbid_reading();
        let mut kept = Vec::new();
        let report = run(|_| kept.push(vec![1u8; 32 * KIB])); // blame: refused
        assert_blames(only(&report), "refused");
        assert_eq!(only(&report).keepers, []);
        assert_says(
            only(&report),
            &["read its own memory (`process_vm_readv`: Operation not permitted"],
        );
    });
}

#[test]
fn reading_the_figures_starts_no_search() {
    let folder = tempfile::tempdir().unwrap();
    let ran = in_child(
        &[ON, ("GPU_GUARD_TRACE", folder.path().to_str().unwrap())],
        || {
            let (guard, mut kept) = (collecting(Rule::NoLeak).build(), Vec::new());
            for step in 0..40 {
                guard.step(|| kept.push(Tensor::new(32 * KIB)));
                assert!(step < 20 || guard.stats().leak_per_step.get() > 0);
            }
            guard.finish();
        },
    );
    assert!(ran.succeeded(), "{}", ran.stderr);
    let trace = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let text = std::fs::read_to_string(trace.path()).unwrap();
    assert_eq!(text.matches(r#"{"keepers":"#).count(), 1);
}

#[test]
fn the_variable_takes_the_usual_words_and_names_any_other() {
    let said = |value| {
        let ran = in_child_under(this_binary(), &[(ON.0, value)], || {
            match collecting(Rule::NoLeak).try_build() {
                Ok(guard) => eprintln!("{:?}", guard.finish().watched),
                Err(error) => eprintln!("{error}"),
            }
        });
        ran.stderr
    };
    for value in ["1", "true", " ON\r", "Yes"] {
        assert_says(&said(value), &["[Heap, Keepers]"]);
    }
    for value in ["0", "", "off", "False"] {
        assert_says(&said(value), &["[Heap]"]);
    }
    assert_says(&said("2"), &["`GPU_GUARD_KEEPERS`", "`1` or `0`", "\"2\""]);
}

#[test]
fn setting_the_variable_from_within_the_program_is_an_error() {
    let ran = in_child(&[], || {
        // SAFETY: the child's only other thread waits for this one.
        unsafe { std::env::set_var(ON.0, ON.1) };
        eprintln!("{}", Guard::builder().try_build().unwrap_err());
    });
    assert_says(&ran.stderr, &["was set after the program had started"]);
}
