//! What the adapter adds to the example's frame.

#[path = "../examples/frames/scene.rs"]
mod scene;

fn main() {
    support::benchmark::compare("wgpu", || {
        let (device, queue) = scene::open();
        let watch = gpu_guard_wgpu::watch(&device);
        let scene = scene::Scene::new(&device, &queue);
        let target = device.create_texture(&scene::target(1024));
        move || {
            let _watch = &watch;
            scene.frame(0, &target)
        }
    });
}
