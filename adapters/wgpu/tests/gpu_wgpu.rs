//! The adapter on a real device: a GPU if there is one, and otherwise lavapipe.

#[path = "../examples/frames/scene.rs"]
mod scene;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_guard::{Check, Rule, Size, guarded_test};
use gpu_guard_wgpu::watch;
use gpu_guard_wgpu::wgpu::util::DeviceExt;
use gpu_guard_wgpu::wgpu::{self, BufferDescriptor, BufferUsages, Device};
use support::verdict::*;
use support::{judge, live};

use scene::{Scene, open, target};

fn storage(label: &str, bytes: usize) -> BufferDescriptor<'_> {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST;
    scene::buffer(label, bytes as u64, usage)
}

#[guarded_test]
fn a_buffer_or_texture_in_a_steady_frame_fails_at_its_line() {
    let (device, _queue) = open();
    let _watch = watch(&device);
    let report = judge(Rule::Strict, 3, |step| match step {
        3 => drop(device.create_texture(&target(1024))), // blame: texture
        _ => drop(device.create_buffer(&storage("a) -> 0x10", 2 * MIB))), // blame: buffer
    });
    let [buffer, texture] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(buffer, Check::Allocation, 2, 2 * MIB);
    assert_blames(buffer, "buffer");
    assert_says(buffer, &["on wgpu:0", "labelled `a) -> 0x10`"]);
    // Before wgpu 31, a size includes the driver's padding.
    let padding = if cfg!(feature = "_measured") {
        texture.bytes.get() as usize % MIB
    } else {
        0
    };
    assert_verdict(texture, Check::Allocation, 3, 4 * MIB + padding);
    assert_blames(texture, "texture");
    assert_says(texture, &["labelled `target`"]);
}

#[guarded_test]
fn kept_buffers_leak_and_those_dropped_or_destroyed_do_not() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (mut kept, mut destroyed) = (Vec::new(), Vec::new());
    let report = judge(Rule::NoLeak, 100, |_| {
        drop(device.create_buffer(&storage("scratch", MIB)));
        kept.push(device.create_buffer(&storage("history", 16 * KIB))); // blame: kept
        destroyed.push(device.create_texture(&target(512)));
        destroyed.last().unwrap().destroy();
        queue.submit([]);
    });
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!((leak.check, leak.sites.len()), (Check::Leak, 1), "{leak}");
    assert_blames(leak, "kept");
    assert_eq!(leak.sites[0].labels, ["history"]);
}

#[guarded_test]
fn staging_that_is_never_submitted_leaks_at_its_write() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (buffer, data) = (device.create_buffer(&storage("", MIB)), vec![1; 256 * KIB]);
    let report = judge(Rule::NoLeak, 100, |_| {
        queue.write_buffer(&buffer, 0, &data[..64]);
        queue.write_buffer(&buffer, 0, &data); // blame: write
        drop(device.create_buffer(&storage("scratch", MIB)));
    });
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!(leak.check, Check::Leak);
    assert_blames(leak, "write");
    let rate = if IS_EXACT {
        "256 KiB a step"
    } else {
        "KiB a step"
    };
    assert_says(leak, &[rate, "awaits Queue::submit"]);
}

#[guarded_test]
fn a_compute_loop_that_uploads_on_both_sides_of_its_submit_is_silent() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (scene, target) = (
        Scene::new(&device, &queue),
        device.create_texture(&target(64)),
    );
    let (input, data) = (
        device.create_buffer(&storage("", 2 * MIB)),
        vec![1; 2 * MIB],
    );
    for rule in [Rule::Strict, Rule::NoGrowth, Rule::NoLeak] {
        assert_silent(&judge(rule, 40, |step| {
            queue.write_buffer(&input, 0, &data);
            drop(
                device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
                    label: None,
                    contents: &data[..4 * KIB],
                    usage: BufferUsages::UNIFORM,
                }),
            );
            scene.frame(step, &target);
            queue.write_buffer(&input, 0, &data);
            gpu_guard::allow("a checkpoint", || ());
        }));
    }
}

#[guarded_test]
fn a_render_loop_that_resizes_once_is_silent() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (scene, mut texture) = (
        Scene::new(&device, &queue),
        device.create_texture(&target(512)),
    );
    let report = judge(Rule::NoLeak, 60, |step| {
        if step == 40 {
            texture = device.create_texture(&target(1024));
        }
        scene.frame(step, &texture);
    });
    assert_silent(&report);
    assert_eq!(live(&report, "wgpu:0"), Size::mib(4));
}

#[guarded_test]
fn sizes_are_exact_while_other_threads_and_devices_allocate() {
    let ((first, _queue), (second, _other_queue)) = (open(), open());
    let _watches = [watch(&first), watch(&second), watch(&first)];
    let (kept, is_done) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let keep = |device: &Device, bytes| {
        for _ in 0..50 {
            let buffer = device.create_buffer(&storage("", bytes));
            kept.lock().unwrap().push(buffer);
        }
    };
    let churn = || {
        // Before wgpu 31, blocks that threads make at once can be taken for each other.
        while !is_done.load(Relaxed) && !cfg!(feature = "_measured") {
            drop(first.create_buffer(&storage("", 64 * KIB)));
        }
    };
    let report = judge(Rule::Strict, 2, |step| {
        std::thread::scope(|scope| {
            scope.spawn(churn);
            if step == 1 {
                keep(&first, KIB);
                keep(&second, 2 * KIB);
            }
            is_done.store(true, Relaxed);
        })
    });
    let figures = ["wgpu:0", "wgpu:1"].map(|place| live(&report, place));
    assert_eq!(figures, [Size::kib(50), Size::kib(100)]);
}

#[cfg(not(feature = "wgpu-27"))]
#[guarded_test]
fn a_buffer_that_fails_validation_is_no_block() {
    let (device, _queue) = open();
    let _watch = watch(&device);
    assert_silent(&judge(Rule::Strict, 3, |_| {
        let scope = device.push_error_scope(wgpu::ErrorFilter::Validation);
        drop(device.create_buffer(&storage("", 1 << 60)));
        drop(device.create_texture(&target(1 << 20)));
        assert!(pollster::block_on(scope.pop()).is_some());
    }));
}

/// wgpu 27 lists no allocations, and rounds sizes up.
const IS_EXACT: bool = !cfg!(feature = "wgpu-27");

#[track_caller]
fn one_leak(report: &gpu_guard::Report) -> &gpu_guard::Violation {
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!((leak.check, leak.sites.len()), (Check::Leak, 1), "{leak}");
    leak
}

#[guarded_test]
fn a_texture_that_only_its_view_keeps_is_told_from_its_twins() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let mut views = Vec::new();
    let report = judge(Rule::NoLeak, 100, |_| {
        let before = device.create_texture(&target(128));
        let kept = device.create_texture(&target(128)); // blame: viewed
        views.push(kept.create_view(&Default::default()));
        drop((kept, before));
        drop(device.create_texture(&target(128)));
        queue.submit([]);
    });
    assert_blames(one_leak(&report), "viewed");
}

#[guarded_test]
fn a_kept_buffer_is_told_from_a_twin_that_the_gpu_frees_later() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let mut kept = Vec::new();
    let report = judge(Rule::NoLeak, 100, |_| {
        let scratch = device.create_buffer(&storage("", 64 * KIB));
        queue.write_buffer(&scratch, 0, &[1; 4 * KIB]);
        kept.push(device.create_buffer(&storage("", 64 * KIB))); // blame: twin
        queue.submit([]);
        drop(scratch);
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    });
    assert_blames(one_leak(&report), "twin");
    if IS_EXACT {
        assert_eq!(live(&report, "wgpu:0"), Size::kib(6400));
    }
}

#[guarded_test]
fn writes_that_a_mapping_submits_are_no_leak() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let (buffer, data) = (
        device.create_buffer(&scene::buffer("", 1 << 20, usage)),
        vec![1; MIB],
    );
    let report = judge(Rule::NoLeak, 60, |_| {
        queue.write_buffer(&buffer, 0, &data);
        // Older versions wait for a submit here.
        if cfg!(any(feature = "wgpu-27", feature = "wgpu-29")) {
            queue.submit([]);
        }
        buffer.map_async(wgpu::MapMode::Read, .., Result::unwrap);
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        buffer.unmap();
    });
    assert_silent(&report);
}

#[guarded_test]
fn threads_that_upload_and_allocate_at_once_are_silent_and_one_that_keeps_is_blamed() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (input, data) = (device.create_buffer(&storage("", MIB)), vec![1; 256 * KIB]);
    let kept = Mutex::new(Vec::new());
    let work = |keeps: bool, thread: usize| {
        for round in 1..=8 {
            queue.write_buffer(&input, 0, &data[..round * 4 * KIB]);
            drop(device.create_buffer(&storage("", (thread + round) * KIB)));
            drop(device.create_texture(&target(16 * round as u32)));
        }
        let buffer = device.create_buffer(&storage("", 32 * KIB)); // blame: thread
        kept.lock()
            .unwrap()
            .extend((keeps && thread == 0).then_some(buffer));
    };
    let run = |keeps| {
        judge(Rule::NoLeak, 100, |_| {
            std::thread::scope(|scope| {
                (0..4).for_each(|it| _ = scope.spawn(move || work(keeps, it)))
            });
            queue.submit([]);
            device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        })
    };
    assert_silent(&run(false));
    let report = run(true);
    let kib = live(&report, "wgpu:0").get() / 1024;
    assert!(!IS_EXACT || (2400..4800).contains(&kib), "{kib} KiB");
    assert_blames(&report.violations[0], "thread");
}

/// Draws frames, and with `keeps` holds on to a buffer from each.
fn draw_with_no_marked_loop(keeps: bool) {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (scene, mut kept) = (Scene::new(&device, &queue), Vec::new());
    let target = device.create_texture(&target(64));
    for frame in 0..200 {
        scene.frame(frame, &target);
        kept.push(device.create_buffer(&storage("history", 16 * KIB)));
        kept.retain(|_| keeps);
    }
}

#[gpu_guard::no_leak]
#[test]
fn frames_with_no_marked_loop_are_silent() {
    draw_with_no_marked_loop(false);
}

#[gpu_guard::no_leak]
#[test]
#[should_panic(expected = "a second leaks on wgpu:0")]
fn kept_buffers_leak_with_no_marked_loop() {
    draw_with_no_marked_loop(true);
}

#[gpu_guard::no_leak]
#[test]
#[should_panic(expected = "awaits Queue::submit")]
fn staging_that_is_never_submitted_leaks_with_no_marked_loop() {
    let (device, queue) = open();
    let _watch = watch(&device);
    let (buffer, data) = (device.create_buffer(&storage("", MIB)), vec![1; 64 * KIB]);
    (0..300).for_each(|_| queue.write_buffer(&buffer, 0, &data));
}
