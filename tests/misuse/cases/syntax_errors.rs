use gpu_guard::{guarded, steady_state};

#[steady_state]
fn step() {
    let loss = 1.0 +;
}

#[guarded]
fn train() {
    #[steady_state]
    for _ in 0..3 {
        step()
        step();
    }
}

fn main() {}
