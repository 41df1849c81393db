use gpu_guard::{guarded, steady_state};

#[steady_state]
fn statement(rate: f32) {
    let _steps: u32 = rate;
}

#[steady_state]
fn tail() -> f32 {
    "loss"
}

#[steady_state]
fn stray_semicolon() -> f32 {
    1.0;
}

#[steady_state]
fn missing_return_type() {
    1.0
}

#[steady_state]
async fn future() -> f32 {
    "loss"
}

#[guarded]
fn loops() {
    #[steady_state]
    for step in 0..3u32 {
        let _rate: f32 = step;
    }

    #[steady_state]
    for _ in 3u32 {}

    #[steady_state]
    while 1 {}
}

fn main() {}
