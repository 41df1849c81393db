use gpu_guard::{guarded, guarded_test, steady_state, warm_up};

#[steady_state]
struct Model;

#[guarded]
impl Model {}

#[guarded_test]
mod tests {}

trait Trainer {
    #[steady_state]
    fn step(&mut self);
}

#[steady_state]
const fn constant() {}

#[guarded]
fn inside_a_run() {
    #[warm_up]
    for _ in 0..3 {}

    #[steady_state]
    {}

    #[steady_state]
    let _total = 0;

    #[steady_state]
    #[steady_state(warmup = 2)]
    for _ in 0..3 {}
}

#[warm_up]
#[steady_state]
fn both_phases() {}

#[guarded]
#[guarded]
fn two_runs() {}

#[guarded_test]
fn with_arguments(_steps: usize) {}

#[guarded_test]
async fn without_a_runtime() {}

fn main() {}
