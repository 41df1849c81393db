//! A replay gives the report that the live guard gave, field for field and word for word.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};

use gpu_guard::alloc::{Allocator, GuardedAllocator, Host, Pool};
use gpu_guard::{
    Builder, Guard, OnViolation, Report, Rule, Size, Spike, Threads, guarded, steady_state, warm_up,
};
use gpu_guard_tests::block;
use gpu_guard_tests::program::report;
use gpu_guard_tests::verdict::{KIB, MIB, assert_says, outcome_of};
use serde_json::{Value, json};

use crate::{Recorded, items, record, violations};

fn collecting(rule: Rule) -> Builder {
    Guard::builder()
        .name("train")
        .rule(rule)
        .on_violation(OnViolation::Collect)
}

/// Records `work`, which gives the reports of its guards in the order of their ends. `checks` are
/// the violations that it must have found.
#[track_caller]
fn replays_alike(checks: &[&str], work: impl FnOnce() -> Vec<Report>) -> Recorded {
    let recorded = record(&[], || {
        let reports = work();
        let texts: Vec<String> = reports.iter().map(Report::to_string).collect();
        println!(
            "\nlive: {}",
            json!({"reports": reports, "text": texts.join("\n\n") + "\n"})
        );
    });
    let live = recorded
        .ran
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("live: "));
    let live: Value =
        serde_json::from_str(live.unwrap_or_else(|| panic!("{:#?}", recorded.ran))).unwrap();

    let said = report(recorded.file(), &["--json"]);
    assert_eq!(
        (said.code, said.stderr.as_str()),
        (i32::from(!checks.is_empty()), ""),
        "{}",
        live["text"]
    );
    let run = said.json();
    assert_eq!(run["processes"][0]["reports"], live["reports"]);
    assert_eq!(run["processes"][0]["complete"], true);
    let found: Vec<&Value> = violations(&run)
        .iter()
        .map(|violation| &violation["check"])
        .collect();
    assert_eq!(found, checks, "{}", live["text"].as_str().unwrap());
    let text = report(recorded.file(), &[]).stdout;
    assert!(text.starts_with(live["text"].as_str().unwrap()), "{text}");
    recorded
}

#[test]
fn a_healthy_loop_with_a_checkpoint() {
    replays_alike(&[], || {
        let (guard, mut kept) = (collecting(Rule::Strict).build(), Vec::new());
        for step in 1..=6 {
            guard.step(|| match step {
                1 => kept.push(block!(4 * MIB)),
                4 => gpu_guard::allow("checkpoint", || kept.push(block!(8 * MIB))),
                _ => drop(block!(8 * KIB)),
            });
        }
        vec![guard.finish()]
    });
}

#[test]
fn repeated_allocations_and_growth() {
    replays_alike(&["allocation", "growth"], || {
        let (guard, mut kept) = (collecting(Rule::Strict).warmup(2).build(), Vec::new());
        (0..8).for_each(|_| guard.step(|| kept.push(block!(2 * MIB))));
        vec![guard.finish()]
    });
}

#[test]
fn a_spike_and_a_block_that_is_resized() {
    replays_alike(&["spike", "growth"], || {
        let guard = collecting(Rule::NoGrowth)
            .spike(Spike::Headroom(Size::mib(4)))
            .build();
        let mut cache = Vec::<u8>::new();
        for step in 1..=12 {
            guard.step(|| {
                drop(block!(if step == 3 { 40 * MIB } else { MIB }));
                cache.reserve_exact(step * 200 * KIB);
            });
        }
        vec![guard.finish()]
    });
}

#[test]
fn blocks_from_before_the_guard_offset_what_replaces_them() {
    replays_alike(&[], || {
        let mut weights: Vec<_> = (0..6).map(|_| block!(2 * MIB)).collect();
        let guard = collecting(Rule::NoGrowth).build();
        weights
            .iter_mut()
            .for_each(|weight| guard.step(|| *weight = block!(2 * MIB)));
        vec![guard.finish()]
    });
}

#[test]
fn a_panic_in_the_wrappers_call() {
    replays_alike(&["allocation"], || {
        let (report, panic) = outcome_of(|| {
            let (host, guard) = (GuardedAllocator::new(Host::new()), Guard::builder().build());
            (0..3).for_each(|_| guard.step(|| drop(host.alloc_zeros::<u8>(2 * MIB))));
        });
        assert!(panic.is_some());
        vec![report]
    });
}

#[test]
fn a_leak_from_a_pool_and_one_behind_a_gauge() {
    replays_alike(&["growth", "growth"], || {
        let used = Arc::new(AtomicU64::new(0));
        let read = used.clone();
        let _gauge = gpu_guard::gauge("arena", move || read.load(Relaxed));
        let (pool, mut kept) = (Pool::new(Host::new()).unwrap(), Vec::new());
        drop(pool.alloc::<u8>(16 * MIB));
        let guard = collecting(Rule::NoGrowth).build();
        for _ in 0..4 {
            guard.step(|| {
                kept.push(pool.alloc::<u8>(2 * MIB).unwrap());
                used.fetch_add(700_000, Relaxed);
            });
        }
        vec![guard.finish()]
    });
}

#[test]
fn a_warm_up_function_and_its_heir() {
    #[warm_up]
    fn first(kept: &mut Vec<Vec<u8>>) {
        kept.push(block!(8 * MIB));
    }

    #[steady_state(rule = "no_growth", on_violation = "collect")]
    fn rest(kept: &mut [Vec<u8>], step: usize) {
        kept[0] = block!(if step < 4 { 8 * MIB } else { 10 * MIB });
    }

    replays_alike(&["growth"], || {
        let mut kept = Vec::new();
        let run = || {
            first(&mut kept);
            (0..5).for_each(|step| rest(&mut kept, step));
        };
        gpu_guard::collect(run).1
    });
}

#[test]
fn nested_guards_rearming_and_a_cancelled_step() {
    replays_alike(&["allocation"], || {
        let (outer, inner) = (
            collecting(Rule::NoGrowth).name("epoch").build(),
            collecting(Rule::Strict).build(),
        );
        for _ in 0..3 {
            inner.rearm();
            outer.step(|| {
                (0..3).for_each(|step| {
                    inner.step(|| drop(block!(if step == 0 { 2 * MIB } else { 0 })))
                })
            });
        }
        let mut cancelled = Box::pin(inner.step_async(async {
            let _held = block!(3 * MIB);
            std::future::pending::<()>().await;
        }));
        assert!(
            cancelled
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        drop(cancelled);
        vec![inner.finish(), outer.finish()]
    });
}

#[test]
fn suppressions_travel_with_the_trace() {
    #[inline(never)]
    fn vendored() {
        drop(block!(2 * MIB));
    }

    let recorded = replays_alike(&["allocation"], || {
        let folder = crate::scratch();
        let file = folder.path().join("gpu-guard.toml");
        let entry = |frame| format!("[[allow]]\nframe = \"{frame}\"\nreason = \"not ours\"\n");
        std::fs::write(&file, entry("vendored") + &entry("never_called")).unwrap();
        let guard = collecting(Rule::Strict).suppressions(&file).build();
        (0..3).for_each(|_| guard.step(vendored));
        guard.step(|| drop(block!(3 * MIB)));
        vec![guard.finish()]
    });
    assert_says(
        &report(recorded.file(), &[]).stdout,
        &["3.00 MiB allocated", "never_called", "excused nothing"],
    );
}

/// Whichever side of a step's end a worker's block falls on, it falls there in the replay too.
///
/// The workers keep their blocks, and only those made within a step count. So one block on the wrong
/// side changes the live bytes, and the figures of the warm-up or of the violations.
#[test]
fn workers_that_race_with_the_ends_of_steps() {
    const WORKERS: usize = 3;
    const STEPS: usize = 200;
    const KEPT: usize = 32 * KIB;

    replays_alike(&["allocation", "growth"], || {
        let guard = collecting(Rule::Strict)
            .threads(Threads::All)
            .threshold(Size::bytes(KEPT as u64))
            .warmup(50)
            .build();
        let mut kept = Vec::with_capacity(STEPS * 4 * WORKERS);
        std::thread::scope(|scope| {
            let (sender, blocks) = std::sync::mpsc::sync_channel(0);
            for sender in vec![sender; WORKERS] {
                scope.spawn(move || {
                    while sender.send(block!(KEPT)).is_ok() {
                        block!(4 * KIB).reserve(8 * KIB);
                    }
                });
            }
            // Each worker is at most one block ahead, so at least half of these are made during the
            // call. The workers' next blocks then race with whatever follows it.
            let mut receive = || kept.extend(blocks.iter().take(2 * WORKERS));
            for _ in 0..STEPS {
                guard.step(&mut receive);
                receive();
            }
        });
        let report = guard.finish();
        let within_steps = report.usage[0].live.get() as usize / KEPT;
        let between_steps = kept.len() - within_steps;
        assert!(
            within_steps.min(between_steps) >= (STEPS - 1) * WORKERS,
            "{within_steps} blocks within steps, and {between_steps} between them"
        );
        vec![report]
    });
}

#[test]
fn a_loop_that_runs_again_and_again_is_summed() {
    #[guarded]
    fn epoch() {
        #[steady_state(on_violation = "warn")]
        for _ in 0..4 {
            drop(block!(2 * MIB));
        }
    }

    let recorded = record(&[], || (0..5).for_each(|_| epoch()));
    let run = report(recorded.file(), &["--json"]).json();
    let [sum] = items(&run["processes"][0]["reports"]) else {
        panic!("{run}")
    };
    assert_eq!(
        (&sum["steps"], &sum["judged_steps"], &run["violations"]),
        (&json!(20), &json!(15), &json!(15))
    );
    assert_eq!(items(&sum["violations"]).len(), 1);
}

#[test]
fn options_judge_a_recorded_run_anew() {
    let recorded = record(&[], || {
        let (guard, mut state) = (collecting(Rule::Strict).build(), None);
        for step in 1..=10 {
            guard.step(|| {
                if step == 5 {
                    state = Some(block!(4 * MIB));
                }
                drop(block!(if step == 8 { 5 * MIB } else { 2 * MIB }));
            });
        }
    });
    let verdicts = |arguments: &str| {
        let arguments: Vec<&str> = arguments.split_whitespace().chain(["--json"]).collect();
        let said = report(recorded.file(), &arguments);
        let run = said.json();
        let found = violations(&run)
            .into_iter()
            .map(|each| format!("{}@{}", each["check"].as_str().unwrap(), each["step"]));
        (said.code, found.collect::<Vec<_>>().join(" "))
    };
    assert_eq!(
        verdicts(""),
        (1, "allocation@2 allocation@5 growth@5".to_owned())
    );
    assert_eq!(
        verdicts("--threshold 4.5MiB"),
        (1, "allocation@8".to_owned())
    );
    assert_eq!(
        verdicts("--rule no_growth"),
        (1, "growth@5 spike@8".to_owned())
    );
    assert_eq!(
        verdicts("--rule no_growth --warmup 5"),
        (1, "spike@8".to_owned())
    );
    assert_eq!(
        verdicts("--rule no_growth --warmup 5 --spike off"),
        (0, String::new())
    );
    assert_says(
        &report(recorded.file(), &["--warmup", "50"]).stdout,
        &["`train` judged nothing: it ran 10 steps"],
    );
}

/// Keeps a block after each epoch for which `keeps` holds.
#[guarded]
fn epochs(keeps: impl Fn(u32) -> bool) {
    let mut kept = Vec::with_capacity(200);
    for epoch in 0..10 {
        #[steady_state(rule = "no_leak", on_violation = "collect", patience = 32)]
        for _ in 0..10 {
            gpu_guard::allow_up_to("cache", "1 MiB", || kept.push(block!(8 * KIB)));
        }
        kept.extend(keeps(epoch).then(|| block!(MIB)));
    }
}

#[test]
fn leaks_across_epochs_and_between_steps_beside_an_allowance() {
    let recorded = replays_alike(&["leak"], || gpu_guard::collect(|| epochs(|_| true)).1);
    let under_no_growth = report(recorded.file(), &["--rule", "no_growth"]);
    assert_eq!((under_no_growth.code, &*under_no_growth.stderr), (0, ""));
}

#[test]
fn warnings_of_a_cache_that_fills_and_of_a_late_leak() {
    let recorded = replays_alike(&["leak"], || {
        let (guard, mut kept) = (collecting(Rule::NoLeak).build(), Vec::with_capacity(5000));
        for step in 1..=13_000 {
            guard.step(|| match step {
                ..=1500 => kept.push(block!(8 * KIB)),
                11_000.. => kept.push(block!(16 * KIB)),
                _ => {}
            });
        }
        vec![guard.finish()]
    });
    let warnings = ["has gained 8.00 KiB a step", "to 1024)", "to 12288)"];
    assert_says(&recorded.ran.stderr, &warnings);
    assert_says(&report(recorded.file(), &[]).stdout, &warnings);
}

/// Rewrites a trace as if all its frames were that library's, and drops what the live guard said.
fn move_into_library(trace: impl AsRef<std::path::Path>, library: &str) {
    let mut lines = Vec::new();
    for line in std::fs::read_to_string(&trace).unwrap().lines() {
        let mut record: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(frame) = record.get_mut("frame") {
            frame["library"] = library.into();
        }
        if record.get("notice").or(record.get("violation")).is_none() {
            lines.push(record.to_string() + "\n");
        }
    }
    std::fs::write(trace, lines.concat()).unwrap();
}

fn leak_for_40_steps(bytes: usize) {
    let (guard, mut kept) = (collecting(Rule::NoLeak).build(), Vec::with_capacity(40));
    (0..40).for_each(|_| guard.step(|| kept.push(block!(bytes))));
    drop(guard.finish());
}

#[test]
fn of_the_libraries_threads_only_burns_may_fill_a_cache_on_the_heap() {
    let recorded = record(&[], || leak_for_40_steps(32 * KIB));
    move_into_library(recorded.file(), "cubecl-runtime");
    let said = report(recorded.file(), &[]);
    let is_silent = said.code == 0 && !said.stdout.contains("may leak");
    assert!(is_silent, "{}", said.stdout);
    move_into_library(recorded.file(), "rayon-core");
    assert_eq!(report(recorded.file(), &[]).code, 1);
}

#[test]
fn burns_kernel_cache_is_a_leak_once_it_is_large() {
    let recorded = record(&[], || leak_for_40_steps(2 * MIB));
    move_into_library(recorded.file(), "cubecl-runtime");
    let said = report(recorded.file(), &[]);
    assert_eq!(said.code, 1);
    assert_says(&said.stdout, &["burn keeps each kernel that it compiles"]);
}

#[test]
fn a_possible_leak() {
    let sparse = || epochs(|epoch| [1, 2, 7].contains(&epoch));
    let recorded = replays_alike(&[], || gpu_guard::collect(sparse).1);
    assert_says(
        &report(recorded.file(), &[]).stdout,
        &["may leak on the heap"],
    );

    // The same run is silent if no frame is the user's, as on a framework's own thread.
    move_into_library(recorded.file(), "naga");
    let said = report(recorded.file(), &[]);
    assert!(
        said.code == 0 && !said.stdout.contains("may leak"),
        "{}",
        said.stdout
    );
}

#[test]
fn a_trace_from_another_rule_can_be_judged_under_no_leak() {
    let recorded = record(&[], || {
        let (guard, mut kept) = (collecting(Rule::NoGrowth).build(), Vec::with_capacity(40));
        (0..40).for_each(|_| guard.step(|| kept.push(block!(8 * KIB))));
        drop(guard.finish());
    });
    assert_eq!(report(recorded.file(), &[]).code, 0);
    let run = report(
        recorded.file(),
        &["--json", "--rule", "no_leak", "--patience", "16"],
    )
    .json();
    let [leak] = violations(&run)[..] else {
        panic!("{run}")
    };
    assert_eq!(
        (&leak["check"], &leak["step"]),
        (&json!("leak"), &json!(16))
    );
    assert_eq!(
        leak["leak"],
        json!({"bytes_per_step": 8192, "since_step": 1, "steps_until_full": null})
    );
}
