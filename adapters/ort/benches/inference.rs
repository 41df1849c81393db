//! What the adapter adds to a request of the example, on CUDA if there is any.

#[path = "../examples/serve/model.rs"]
mod model;

use ort::ep::{CUDA, ExecutionProvider};

fn main() {
    let environment = ort::init().with_telemetry(false).build().unwrap();
    let has_cuda = CUDA::is_available().unwrap();
    support::benchmark::compare(if has_cuda { "ort on CUDA" } else { "ort" }, || {
        let builder = gpu_guard_ort::session_builder(&environment).unwrap();
        let builder = builder
            .with_execution_providers([CUDA::default().build()])
            .unwrap();
        let mut session = model::network(builder.with_intra_threads(1).unwrap()).unwrap();
        let watch = has_cuda.then(|| gpu_guard_ort::watch_cuda(&session, 0).unwrap());
        let mut requests = (0..).map(model::request);
        move || {
            let _watch = &watch;
            drop(session.run(ort::inputs![requests.next().unwrap()]).unwrap())
        }
    });
}
