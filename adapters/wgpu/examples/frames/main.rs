//! Draws 100 frames under the guard. With `--bug`, each frame makes its target anew.

mod scene;

use gpu_guard::{guarded, steady_state};

#[guarded]
fn main() {
    let [bug] = support::flags(["--bug"]);
    let (device, queue) = scene::open();
    let _watch = gpu_guard_wgpu::watch(&device);

    let scene = scene::Scene::new(&device, &queue);
    let mut target = device.create_texture(&scene::target(1024));
    #[steady_state]
    for frame in 0..100 {
        if bug {
            target = device.create_texture(&scene::target(1024));
        }
        scene.frame(frame, &target);
    }
    println!("drew 100 frames");
}
