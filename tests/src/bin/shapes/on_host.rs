//! Programs that gain host memory in no large block. Without `leak`, each is cured.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::mpsc;

use gpu_guard::alloc::{Allocator, Host, Pool};
use gpu_guard::{Guard, Rule, Tracker, guarded, steady_state};
use gpu_guard_tests::block;

use crate::is_given;

pub fn shape(name: &str) -> Option<fn()> {
    Some(match name {
        "c_tensors" => || repeat(500, c_tensor),
        "allowed_c_tensors" => || repeat(500, |_| gpu_guard::allow("model", || _ = calloc())),
        "c_arena" => c_arena,
        "embeddings" => embeddings,
        "bounded_embeddings" => bounded_embeddings,
        "kept_handles" => kept_handles,
        "log_of_numbers" => || log(10_000, |step| step as f32),
        "log_of_lines" => || {
            log(10_000, |step| {
                format!("step {step}: the loss is {:.80}", 0.5)
            })
        },
        "endless_log" => || log(50_000, |_| [0u8; 400]),
        "mapped_blocks" => mapped_blocks,
        "all_of_the_guard" => all_of_the_guard,
        _ => return None,
    })
}

#[guarded]
fn repeat(steps: usize, mut work: impl FnMut(usize)) {
    #[steady_state(rule = "no_leak")]
    for step in 0..steps {
        block!(256 << 10);
        work(step);
    }
}

fn calloc() -> *mut libc::c_void {
    // SAFETY: it takes any sizes.
    black_box(unsafe { libc::calloc(64 << 10, 4) })
}

fn c_tensor(_: usize) {
    let tensor = calloc();
    if !is_given("leak") {
        // SAFETY: nothing else has the block.
        unsafe { libc::free(tensor) };
    }
}

/// A library takes its outputs from an arena, to which it adds regions that double. Cured, it soon has enough.
fn c_arena() {
    let (mut room, mut region) = (0, 1 << 20);
    repeat(300, |step| {
        if room == 0 {
            // SAFETY: it takes any size.
            black_box(unsafe { libc::malloc(region) });
            (room, region) = (region, 2 * region);
        }
        room -= if is_given("leak") || step < 64 {
            128 << 10
        } else {
            0
        };
    });
}

fn embeddings() {
    let (mut cache, room) = (
        HashMap::new(),
        if is_given("leak") { usize::MAX } else { 100 },
    );
    repeat(500, |step| {
        for text in 4 * step..4 * step + 4 {
            cache.insert(text % room, vec![0f32; 384]); // blame: embedding
        }
    });
}

/// A model's thread fills a cache within its bound, or with `leak` far past it.
fn bounded_embeddings() {
    let bound = if is_given("leak") { "256 KiB" } else { "8 MiB" };
    let ((ask, requests), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    std::thread::spawn(move || {
        let mut cache = Vec::with_capacity(500);
        for () in requests {
            gpu_guard::allow_up_to("cache", bound, || {
                cache.push([(); 4].map(|()| vec![0f32; 384]))
            });
            answer.send(()).unwrap();
        }
    });
    repeat(500, |_| {
        ask.send(()).map(|()| answers.recv().unwrap()).unwrap()
    });
}

/// Each kept block has small ones and a C object with it.
fn kept_handles() {
    let mut kept = Vec::new();
    repeat(100, |step| {
        c_tensor(step);
        let handle = (block!(64 << 10), vec![1u8; 2000]); // blame: handle
        kept.extend(is_given("leak").then_some(handle));
    });
}

fn log<T>(steps: usize, entry: fn(usize) -> T) {
    let mut log = Vec::new();
    repeat(steps, |step| log.push(entry(step)));
}

/// Uses what makes the guard itself allocate, none of which is the program's memory.
fn all_of_the_guard() {
    #[steady_state(rule = "no_leak")]
    async fn handle() {
        gpu_guard::allow_async("wait", tokio::task::yield_now()).await;
        tokio::task::spawn_blocking(|| block!(8 << 10))
            .await
            .unwrap();
    }
    #[steady_state(rule = "no_growth")]
    fn inner() {
        block!(8 << 10);
    }
    let _gauge = gpu_guard::gauge("pool", || black_box(vec![0u8; 100]).len() as u64);
    let (pool, tracker) = (Pool::new(Host::new()).unwrap(), Tracker::new("arena"));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .build()
        .unwrap();
    let mut last = None;
    repeat(2000, |step| {
        last = Some((block!(8 << 10), pool.alloc::<u8>(4096).unwrap()));
        tracker.allocated_with_label(1, 4096, tracker.device(0), "label");
        tracker.freed(1);
        gpu_guard::allow_up_to("cache", "1 MiB", || block!(8 << 10));
        runtime.block_on(handle());
        std::thread::spawn(|| block!(8 << 10)).join().unwrap();
        gpu_guard::collect(|| (0..4).for_each(|_| inner()));
        let guard = Guard::builder().rule(Rule::NoGrowth).build();
        (0..4).for_each(|_| drop(guard.step(|| block!(8 << 10))));
        black_box((guard.finish(), (step % 10 == 0).then(gpu_guard::stats)));
    });
}

/// Keeps blocks that glibc maps apart: one that has grown, a plain one and an aligned one. It frees none
/// first, since glibc would then stop mapping that size.
#[guarded]
fn mapped_blocks() {
    #[derive(Clone)]
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "it only takes up room")] [u8; 64]);

    #[steady_state(rule = "no_leak")]
    for _ in 0..200 {
        let mut grown = vec![1u8; 128 << 10];
        grown.push(1);
        let blocks = black_box((grown, vec![1u8; 256 << 10], vec![Line([1; 64]); 4096]));
        is_given("leak").then(|| std::mem::forget(blocks));
    }
}
