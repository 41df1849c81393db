//! wgpu beside `Heap`, which sees its memory only as a remainder.

#[path = "../examples/frames/scene.rs"]
mod scene;

use gpu_guard::{Report, Rule};
use gpu_guard_wgpu::wgpu;
use support::verdict::*;
use support::{alone, assert_asks_for_adapter, judge};

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

fn draw(has_adapter: bool, keeps: bool) -> Report {
    let (device, queue) = scene::open();
    let _watch = has_adapter.then(|| gpu_guard_wgpu::watch(&device));
    let (scene, target) = (
        scene::Scene::new(&device, &queue),
        device.create_texture(&scene::target(64)),
    );
    let (history, mut kept) = (
        scene::buffer("history", 256 << 10, wgpu::BufferUsages::STORAGE),
        Vec::new(),
    );
    judge(Rule::NoLeak, 300, |frame| {
        scene.frame(frame, &target);
        let buffer = device.create_buffer(&history); // blame: history
        kept.extend(keeps.then_some(buffer));
    })
}

#[test]
fn kept_buffers_fail_without_the_adapter_and_the_report_names_it() {
    alone(|| {
        assert_silent(&draw(false, false));
        assert_asks_for_adapter(&draw(false, true), "wgpu");
    });
}

#[test]
fn with_the_adapter_they_are_reported_at_their_line_and_not_as_a_remainder() {
    alone(|| {
        assert_silent(&draw(true, false));
        let report = draw(true, true);
        // wgpu's own tables of its blocks grow on the heap too, at the same line.
        let mut places = report.violations.iter().map(|it| it.place.to_string());
        assert!(places.any(|it| it == "wgpu:0"), "{report}");
        for violation in &report.violations {
            assert_blames(violation, "history");
        }
    });
}
