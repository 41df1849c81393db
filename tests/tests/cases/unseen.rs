//! Memory that no block shows, in whole programs: `src/bin/shapes/on_device.rs` and `on_host.rs`.

use gpu_guard::Memory;
use gpu_guard_tests::child::{Ran, run};
use gpu_guard_tests::program::{files, report};
use gpu_guard_tests::verdict::assert_says;

use super::shapes::{assert_caught, assert_healthy, command};

const LINE: &str = "// blame: object";

fn has_device() -> bool {
    crate::Device::MEMORY == Memory::Device
}

/// The same as `assert_caught`, and a replay must say all that the live guard did.
fn assert_fails(shape: &str, variables: &[(&str, &str)], phrases: &[&str]) -> Ran {
    let traces = tempfile::tempdir().unwrap();
    let with = |words| {
        run(command(shape, words)
            .envs(variables.iter().copied())
            .env("GPU_GUARD_TRACE", traces.path()))
    };
    let ran = with(&["leak"]);
    assert_eq!(
        (ran.code, ran.stderr.matches("\nwatched: ").count()),
        (Some(101), 1),
        "{shape}: {}",
        ran.stderr
    );
    assert_says(&ran.stderr, phrases);
    let replayed = report(traces.path(), &[]);
    assert_eq!(replayed.code, 1, "{replayed:#?}");
    assert_says(&replayed.stdout, phrases);
    ran
}

fn assert_cured(shape: &str, variables: &[(&str, &str)]) {
    let ran = run(command(shape, &[]).envs(variables.iter().copied()));
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{shape}");
}

/// What a report says leaks in a step, in KiB.
fn rate(ran: &Ran) -> f64 {
    let before = ran.stderr.split(" a step leaks").next().unwrap();
    let [unit, number, ..] = Vec::from_iter(before.rsplit(' '))[..] else {
        panic!("{before}")
    };
    number.parse::<f64>().unwrap() * if unit == "MiB" { 1024.0 } else { 1.0 }
}

test! {
    #[test]
    fn objects_that_pile_up_fail_at_their_line() {
        for (shape, phrases) in [
            ("streams", ["CUDA streams have leaked on cuda:0", "1 stream a step", "a step in the remainder of cuda:0"]),
            ("contexts", ["CUDA contexts have leaked", "1 context a step", "CUDA streams and"]),
            ("modules", ["CUDA modules have leaked", "1 module a step", "its key differs"]),
            ("events", ["CUDA events have leaked", "2 events a step", "record it again"]),
            ("many_events", ["CUDA events have leaked", "2 events a step", "events kept"]),
            ("textures", ["CUDA texture objects have leaked", "1 texture object a step", "descriptor"]),
        ].into_iter().filter(|_| has_device()) {
            assert_healthy(shape);
            assert_fails(shape, &[], &[&phrases[..], &[LINE]].concat());
        }
    }
}

test! {
    #[test]
    fn strict_fails_on_objects_that_grow_and_on_a_module_that_is_loaded_again() {
        for (shape, phrases) in [
            ("strict_streams", ["3 more CUDA streams are alive", "step 5)", LINE]),
            ("strict_events", ["4 more CUDA events are alive", "step 4)", LINE]),
            // The optimiser may copy the call, and each copy is counted apart.
            ("reloaded_module", ["module is loaded again and again", if cfg!(debug_assertions) { "step 4)" } else { "step" }, LINE]),
        ].into_iter().filter(|_| has_device()) {
            assert_healthy(shape);
            assert_fails(shape, &[], &phrases);
        }
    }
}

test! {
    #[test]
    fn a_pool_that_fragments_fails_and_one_that_keeps_its_peak_does_not() {
        if has_device() {
            assert_healthy("fragments");
            assert_healthy("pool_keeps");
            assert_fails("fragments", &[], &["lost to fragmentation in the driver's pool on cuda:0", "the pool has reserved", "of that is in use"]);
        }
    }
}

test! {
    #[test]
    fn a_leak_beside_the_pool_fails_under_any_watch() {
        for watch in ["counters", "adaptive"].into_iter().filter(|_| has_device()) {
            let variables = [("GPU_GUARD_WATCH", watch)];
            assert_cured("beside_the_pool", &variables);
            let ran = assert_fails("beside_the_pool", &variables, &["in the remainder of cuda:0", "`GPU_GUARD_WATCH=auto`"]);
            assert!((1950.0..2150.0).contains(&rate(&ran)), "{}", ran.stderr);
        }
        if has_device() {
            let ran = assert_caught("beside_the_pool", 101, &["2.00 MiB a step leaks on cuda:0", LINE]);
            assert!(!ran.stderr.contains("remainder"), "{}", ran.stderr);
            assert_fails("long_beside_the_pool", &[("GPU_GUARD_WATCH", "adaptive")], &["2.00 MiB a step leaks on cuda:0", LINE]);
        }
    }
}

test! {
    #[test]
    fn the_pages_of_rusts_blocks_are_no_c_librarys() {
        let ran = assert_caught("mapped_blocks", 101, &["a step leaks on the heap"]);
        assert!(!ran.stderr.contains("C libraries"), "{}", ran.stderr);
    }
}

test! {
    #[test]
    fn what_a_c_library_keeps_fails() {
        assert_healthy("c_tensors");
        assert_healthy("allowed_c_tensors");
        assert_caught("c_arena", 101, &["KiB a step leaks in C libraries' `malloc`"]);
        let ran = assert_fails("c_tensors", &[], &["a step leaks in C libraries' `malloc`", "heaptrack"]);
        assert!((245.0..270.0).contains(&rate(&ran)), "{}", ran.stderr);
    }
}

test! {
    #[test]
    fn small_blocks_add_up_and_keepers_name_their_line() {
        assert_healthy("embeddings");
        let ran = assert_fails("embeddings", &[], &["in the heap's blocks of under 4 KiB", "`GPU_GUARD_KEEPERS=1`"]);
        assert!((5.8..6.2).contains(&rate(&ran)), "{}", ran.stderr);
        assert_fails("embeddings", &[("GPU_GUARD_KEEPERS", "1")], &["// blame: embedding"]);
        assert_caught("bounded_embeddings", 101, &["in the heap's blocks of under 4 KiB"]);
    }
}

test! {
    #[test]
    fn one_cause_is_one_report() {
        assert_healthy("kept_handles");
        assert_fails("kept_handles", &[], &["// blame: handle", "with it goes", "under 4 KiB", "C libraries' `malloc`"]);
    }
}

test! {
    #[test]
    fn a_log_is_no_leak_until_it_is_large_or_a_threshold_says_so() {
        for shape in ["log_of_numbers", "log_of_lines"] {
            assert_healthy(shape);
            assert_cured(shape, &[("GPU_GUARD_KEEPERS", "1")]);
            assert_fails(shape, &[("GPU_GUARD_THRESHOLD", "64 KiB")], &["B a step leaks"]);
        }
        assert_fails("endless_log", &[], &["400 B a step leaks"]);
    }
}

test! {
    #[test]
    fn the_guards_own_memory_is_in_no_remainder() {
        let traces = tempfile::tempdir().unwrap();
        let ran = run(command("all_of_the_guard", &[]).env("GPU_GUARD_TRACE", traces.path()));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
        let trace = std::fs::read_to_string(&files(traces.path())[0]).unwrap();
        let records = trace.lines().filter(|it| it.contains("heap/malloc"));
        let ends = records.map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap()["end"].take());
        let ends = Vec::from_iter(ends.filter(|it| it["guard"] == 1 && it["step"].as_u64() >= Some(500)));
        for (place, most) in [("heap/small_blocks", 4 << 10), ("heap/malloc", 128 << 10)] {
            let used = |end: &serde_json::Value| {
                let mut readings = end["readings"].as_array().unwrap().iter();
                readings.find(|it| it["place"] == place).unwrap()["used"].as_u64().unwrap()
            };
            let (first, last) = (used(&ends[0]), used(ends.last().unwrap()));
            assert!(ends.len() > 30 && first > 0 && first.abs_diff(last) < most, "{place}: {first} to {last}");
        }
    }
}
