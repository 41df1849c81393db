//! What the adapter adds to a training step, on CUDA if there is any. `memory_history.py` times PyTorch's
//! own recorder on the same model.

#[path = "../examples/train/model.rs"]
mod model;

unsafe extern "C" {
    safe fn gpu_guard_tch_use_device_threads(enabled: bool) -> bool;
}

fn main() {
    // A watch keeps `backward` on this thread, which is faster. Both sides do, or that would hide the hook's cost.
    gpu_guard_tch_use_device_threads(false);
    let device = tch::Device::cuda_if_available();
    support::benchmark::compare(&format!("tch on {device:?}"), || {
        let watch = gpu_guard_tch::watch(device);
        let mut trainer = model::Trainer::new(device, 1024, 512);
        move || {
            let _watch = &watch;
            trainer.step();
        }
    });
}
