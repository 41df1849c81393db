//! What the adapter adds to a training step.

use classifier::Trainer;

fn main() {
    support::benchmark::compare("burn", || {
        let device = classifier::device();
        let watch = gpu_guard_burn::watch!(&device);
        let mut trainer = Trainer::new(512, 1024, &device);
        move || {
            let _watch = &watch;
            trainer.step();
        }
    });
}
