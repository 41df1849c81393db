//! Trains a classifier with burn on CUDA, judged from inside burn's own pool.

#[path = "../../support/command_line.rs"]
mod command_line;
mod options;

use burn::backend::cuda::CudaDevice;
use cubecl::Runtime;
use cubecl::cuda::CudaRuntime;
use gpu_guard::{Hook, guarded, steady_state};
use gpu_guard_burn::model::Trainer;

use options::Options;

/// The step from which `--bug leak` keeps a tensor.
const LEAK_STARTS: u64 = 20;

fn main() {
    let options = Options::from_command_line();
    let device = CudaDevice::default();
    let _hooks = options.gauge.then(|| watch_pool(&device));
    train(&options, &device);
}

/// Shows burn's pool to the guards that start on this thread, for as long as the hooks live.
fn watch_pool(device: &CudaDevice) -> [Hook; 2] {
    let pool = CudaRuntime::client(device);
    let queue = pool.clone();
    [
        gpu_guard::gauge("burn's pool", move || {
            pool.memory_usage().expect("the pool's usage").bytes_in_use
        }),
        gpu_guard::flush(move || queue.flush().expect("a flushed queue")),
    ]
}

#[guarded]
fn train(options: &Options, device: &CudaDevice) {
    let mut trainer = Trainer::new(device);
    let mut kept = Vec::new();
    #[steady_state]
    for step in 1..=options.steps {
        let outcome = trainer.step();
        if options.leak && step >= LEAK_STARTS {
            kept.push(outcome.features);
        }
        if step == 1 || step % 100 == 0 {
            println!("step {step}: loss {:.4}", outcome.loss);
        }
    }
}
