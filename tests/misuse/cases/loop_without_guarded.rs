use gpu_guard::steady_state;

fn main() {
    #[steady_state]
    for _ in 0..3 {}
}
