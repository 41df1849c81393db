//! Trains for 100 steps under the guard. With `--bug`, it keeps each step's validation loss, and with it
//! the graph behind that loss.

use classifier::Trainer;
use gpu_guard::{guarded, steady_state};

// This lets `GPU_GUARD_KEEPERS=1` find the line that keeps the tensors.
#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

#[guarded]
fn main() {
    let [bug] = support::flags(["--bug"]);
    let device = classifier::device();
    let _watch = gpu_guard_burn::watch!(&device);

    let mut trainer = Trainer::new(32, 32, &device);
    let (mut loss, mut history) = (0., Vec::new());
    #[steady_state(rule = "no_leak")]
    for _ in 0..100 {
        loss = trainer.step();
        if bug {
            history.push(trainer.loss());
        }
    }
    println!("the loss after 100 steps is {loss:.4}");
}
