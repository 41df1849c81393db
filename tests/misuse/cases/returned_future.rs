use gpu_guard::steady_state;

async fn work(_: Vec<u8>) {}

#[steady_state]
fn delegates() -> impl Future<Output = ()> {
    work(Vec::new())
}

#[steady_state]
fn prepares() -> std::pin::Pin<Box<dyn Future<Output = ()>>> {
    let batch = vec![0; 1 << 20];
    Box::pin(async move { work(batch).await })
}

fn main() {
    drop((delegates(), prepares()));
}
