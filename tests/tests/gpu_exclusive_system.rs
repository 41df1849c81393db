//! `usage`, `doctor`, the out-of-memory explanation and the snapshot on a GPU.
//!
//! Some of these fill the card, so they take turns, and nothing else may run beside this binary.
//! What they print shows when one fails, or under `--nocapture`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::{CudaContext, result};
use gpu_guard::system::{self, Problem};
use gpu_guard::{Guard, OnViolation, Rule};
use gpu_guard_tests::child::{in_child, in_child_under, this_binary, this_test};
use gpu_guard_tests::program::{Said, command, gpu_guard, report, text};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::{Value, json};

const GIB: usize = 1 << 30;

fn alone() -> MutexGuard<'static, ()> {
    static CARD: Mutex<()> = Mutex::new(());
    CARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Another process of the calling test, which holds GPU memory until this is dropped.
struct Tenant(Child);

impl Tenant {
    const ROLE: &str = "TEST_IS_TENANT";

    /// `bytes` turns the card's free memory into how much to take. In the tenant it never returns.
    fn start(bytes: impl FnOnce(usize) -> usize) -> Self {
        if std::env::var_os(Self::ROLE).is_some() {
            let _context = CudaContext::new(0).unwrap();
            let mut left = bytes(result::mem_get_info().unwrap().0);
            let mut piece = GIB;
            while piece >= 2 * MIB {
                // SAFETY: the memory is never read, and the process's exit frees it.
                if left >= piece && unsafe { result::malloc_sync(piece) }.is_ok() {
                    left -= piece;
                } else {
                    piece /= 2;
                }
            }
            println!("\n{}", Self::ROLE);
            std::io::stdin().lines().for_each(drop);
            std::process::exit(0);
        }
        let mut command = this_binary();
        command
            .args(this_test())
            .env(Self::ROLE, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut tenant = Self(command.spawn().unwrap());
        let mut lines = BufReader::new(tenant.0.stdout.as_mut().unwrap()).lines();
        assert!(
            lines.any(|line| line.unwrap() == Self::ROLE),
            "the tenant did not start"
        );
        tenant
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// The MiB of each process on each card, by `nvidia-smi`.
fn nvidia_smi() -> BTreeMap<(u32, String), u64> {
    let query = [
        "--query-compute-apps=pid,gpu_uuid,used_memory",
        "--format=csv,noheader,nounits",
    ];
    let said = Said::by(Command::new("nvidia-smi").args(query));
    println!(
        "this is process {}; nvidia-smi lists:\n{}",
        std::process::id(),
        said.stdout
    );
    let rows = said
        .stdout
        .lines()
        .map(|line| match line.split(", ").collect::<Vec<_>>()[..] {
            [pid, uuid, mib] => (
                (pid.parse().unwrap(), uuid.to_owned()),
                mib.parse().unwrap(),
            ),
            _ => panic!("{line}"),
        });
    rows.collect()
}

/// The exit code, the problems and the text of `gpu-guard doctor`.
fn doctor(variables: &[(&str, &str)], arguments: &[&str]) -> (i32, Value, String) {
    let run = |json: &[&str]| {
        Said::by(
            command()
                .arg("doctor")
                .args(arguments)
                .args(json)
                .envs(variables.iter().copied()),
        )
    };
    let said = run(&["--json"]);
    println!(
        "doctor {arguments:?} with {variables:?}:\n{}{}",
        said.stdout, said.stderr
    );
    let findings = said.json()["findings"].take();
    let field = |key: &'static str| {
        findings
            .as_array()
            .unwrap()
            .iter()
            .filter_map(move |finding| finding[key].as_str())
    };
    (
        said.code,
        field("problem").collect(),
        field("message").collect::<Vec<_>>().join("\n"),
    )
}

#[test]
#[ignore = "needs a GPU"]
fn usage_agrees_with_nvidia_smi_for_a_parent_and_its_child() {
    let _alone = alone();
    let child = Tenant::start(|_| 300 * MIB);
    let context = CudaContext::new(0).unwrap();
    let _block = context
        .default_stream()
        .alloc_zeros::<u8>(700 * MIB)
        .unwrap();
    context.synchronize().unwrap();

    let (parent, expected) = (std::process::id(), nvidia_smi());
    let hidden =
        |arguments: &[&str]| Said::by(command().args(arguments).env("CUDA_VISIBLE_DEVICES", ""));
    let usage = hidden(&["usage", "--json", "--pids", &parent.to_string()]).json();
    let (table, own) = (
        gpu_guard(&["usage"]).stdout,
        system::usage(&[parent]).unwrap(),
    );
    println!("{usage}\n{table}\n{own}");

    let uuid = own
        .gpus
        .iter()
        .find(|gpu| gpu.ordinal == Some(0))
        .expect("a card is cuda:0")
        .uuid
        .to_string();
    let mut total = 0;
    for (index, (pid, least)) in [(parent, 700), (child.0.id(), 300)].into_iter().enumerate() {
        let (process, mib) = (&usage["processes"][index], expected[&(pid, uuid.clone())]);
        assert!(mib > least);
        assert_eq!(
            (&process["pid"], &process["gpus"][&uuid]),
            (&json!(pid), &json!(mib << 20))
        );
        assert_says(&table, &[&format!(" {mib} MiB")]);
        total += mib << 20;
    }
    assert_eq!(usage["totals"]["gpus"][&uuid], total);
    assert_eq!(json!(own.totals.gpus)[&uuid], total);
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_tells_its_cases_apart() {
    let _alone = alone();
    let (code, problems, text) = doctor(&[], &[]);
    assert_eq!((code, problems), (0, json!([])));
    assert_says(
        &text,
        &[
            "the driver supports CUDA 1",
            "cuda:0 (GPU ",
            "free of",
            "CUPTI ",
        ],
    );
    for (variables, arguments, code, problem) in [
        (
            &[("CUDA_VISIBLE_DEVICES", "")][..],
            &[][..],
            1,
            "device_hidden",
        ),
        (&[("CUDA_VISIBLE_DEVICES", "99")], &[], 1, "device_hidden"),
        (
            &[("GPU_GUARD_CUPTI", "/no/libcupti.so")],
            &[],
            0,
            "cupti_missing",
        ),
        (&[], &["--cuda", "99"], 1, "driver_too_old"),
    ] {
        let found = doctor(variables, arguments);
        assert_eq!((found.0, found.1), (code, json!([problem])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_names_the_process_that_leaves_no_room_for_a_context() {
    let _alone = alone();
    let hog = Tenant::start(|free| free - 48 * MIB);
    nvidia_smi();
    let (code, problems, text) = doctor(&[], &[]);
    assert_eq!((code, problems), (1, json!(["no_room_for_context"])));
    assert_says(&text, &[&format!("process {} (", hog.0.id())]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_diagnosis_neither_takes_cupti_from_a_guard_nor_mistakes_it_for_another_tool() {
    let _alone = alone();
    let ran = in_child(&[], || {
        let before = system::diagnose();
        let stream = CudaContext::new(0).unwrap().default_stream();
        let guard = Guard::builder().on_violation(OnViolation::Collect).build();
        let during = system::diagnose();
        (0..2).for_each(|_| guard.step(|| drop(stream.alloc_zeros::<u8>(4 * MIB).unwrap())));
        let report = guard.finish();
        assert!(
            before
                .findings
                .iter()
                .chain(&during.findings)
                .all(|each| each.problem.is_none()),
            "{before}{during}"
        );
        assert!(report.violations[0].location().is_some(), "{report}");
    });
    assert!(ran.succeeded, "{ran:#?}");
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn a_diagnosis_finds_cupti_taken_under_compute_sanitizer() {
    let _alone = alone();
    let mut sanitizer = Command::new("compute-sanitizer");
    sanitizer.arg(std::env::current_exe().unwrap());
    let ran = in_child_under(sanitizer, &[], || {
        let diagnosis = system::diagnose();
        println!("{diagnosis}");
        assert!(diagnosis.has(Problem::CuptiTaken));
    });
    println!("{}", ran.stdout);
    assert!(
        ran.succeeded && ran.stdout.contains("CUPTI is taken"),
        "{ran:#?}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn an_out_of_memory_error_names_the_process_that_caused_it() {
    const HOG: &str = "TEST_HOG";
    let _alone = alone();
    // The victim is a process of this test too, and must not start a second hog.
    let hog = std::env::var_os(HOG)
        .is_none()
        .then(|| Tenant::start(|free| free - 3 * GIB));
    let pid = hog.as_ref().map_or(0, |hog| hog.0.id()).to_string();
    let ran = in_child(&[(HOG, &pid)], || {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let guard = Guard::builder().name("train").warmup(3).build();
        for _ in 0..3 {
            let step = || {
                let _activations = stream.alloc_zeros::<u8>(GIB)?;
                stream.alloc_zeros::<u8>(4 * GIB)
            };
            assert!(guard.step(step).is_err());
        }
        nvidia_smi();
    });
    println!("{}{}", ran.stdout, ran.stderr);
    assert!(ran.succeeded);
    assert_eq!(ran.stderr.matches("gpu-guard: out of memory").count(), 1);
    assert_says(
        &ran.stderr,
        &[
            "out of memory on cuda:0: 4.00 GiB requested (`train`, step 1)",
            "of which its sites hold 1.00 GiB; no site accounts for",
            &format!("other processes: process {pid} (gpu_exclusive_s) holds"),
            "other processes hold most of what is used",
            "1.00 GiB in 1 block at",
            "gpu_exclusive_system.rs:",
        ],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_refusal_that_a_cache_recovers_from_is_not_explained() {
    use gpu_guard::alloc::{Allocator, Cache, Cuda};
    let _alone = alone();
    let ran = in_child(&[], || {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let cache = Cache::new(Cuda::new(stream)).unwrap().keyed("hidden");
        let free = result::mem_get_info().unwrap().0;
        // An outgrown buffer is replaced by one a quarter larger than the request, if that fits.
        let guard = Guard::builder().build();
        guard.step(|| [MIB, free / 10 * 9].map(|len| cache.alloc::<u8>(len).unwrap().len()));
        guard.step(|| ());
        assert_eq!(cache.stats().held.current.get(), (free / 10 * 9) as u64);
    });
    assert_eq!((ran.succeeded, &*ran.stderr), (true, ""));
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn pytorch_reads_the_snapshot() {
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    let ran = in_child(&[("GPU_GUARD_TRACE", text(folder.path()))], || {
        let (stream, mut kept) = (CudaContext::new(0).unwrap().default_stream(), Vec::new());
        let guard = Guard::builder()
            .rule(Rule::NoGrowth)
            .on_violation(OnViolation::Collect)
            .build();
        for _ in 0..4 {
            guard.step(|| {
                let _temporary = stream.alloc_zeros::<u8>(8 * MIB).unwrap();
                kept.push(stream.alloc_zeros::<u8>(32 * MIB).unwrap());
            });
        }
    });
    assert!(ran.succeeded, "{ran:#?}");
    let pickle = folder.path().join("snapshot.pickle");
    let said = report(folder.path(), &["--snapshot", text(&pickle)]);
    println!("{}{}", said.stdout, said.stderr);
    assert_eq!(said.code, 1);

    let said = Said::by(Command::new("python3").args([
        "-c",
        include_str!("check_snapshot.py"),
        text(&pickle),
        "--torch",
    ]));
    println!(
        "{}{}",
        said.stdout.chars().take(1500).collect::<String>(),
        said.stderr
    );
    let read = said.json();
    assert_eq!(
        (&read["devices"][0]["live"], &read["devices"][0]["frees"]),
        (&json!(128 * MIB), &json!(4))
    );
    assert_says(
        &read["segsum"],
        &["segments: 4", "total_allocated: 128.0MiB"],
    );
    assert_says(&read["trace"], &["cudaMalloc(", "8.0MiB"]);
    assert_says(&read["memory"], &["gpu_exclusive_system.rs:"]);
}
