use gpu_guard::no_leak;

#[no_leak]
fn step(_batch: usize) {}

#[no_leak]
fn serve() {}

mod without_a_runtime {
    #[gpu_guard::no_leak]
    async fn main() {}
}

#[no_leak(warmup = 3)]
fn main() {}
