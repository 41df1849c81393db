//! An HTTP server that leaves the guard on. Its handler passes each request through a channel to the
//! model's thread. It serves the guard's statistics at `/metrics`, logs each finding as JSON through
//! `tracing`, and shuts down on Ctrl-C.
//!
//! ```text
//! cargo run --example server [-- --bug leak] [-- --requests 1000000]
//! curl localhost:PORT/embed -d 'some text'
//! curl localhost:PORT/metrics
//! ```
//!
//! Its model runs on the heap, so that it works anywhere. On a GPU, add `watch = "adaptive"`.

mod load;
mod model;

use std::error::Error;
use std::fmt::Write;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use clap::Parser;
use gpu_guard::steady_state;
use model::{Bug, Request};
use tokio::sync::{mpsc, oneshot};

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

const LONGEST_QUEUE: usize = 64;

#[derive(Parser)]
struct Options {
    /// The port on localhost. By default the system picks one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Send this many requests to itself, print its memory and its metrics, and shut down
    #[arg(long)]
    requests: Option<u64>,
    /// Plant a fault
    #[arg(long)]
    bug: Option<Bug>,
}

/// This one attribute judges the model's thread too.
#[steady_state(rule = "no_leak", on_violation = "warn", name = "embed")]
async fn embed(
    State(model): State<mpsc::Sender<Request>>,
    text: String,
) -> Result<String, StatusCode> {
    let (reply, answer) = oneshot::channel();
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;
    model
        .send(Request { text, reply })
        .await
        .or(Err(unavailable))?;
    Ok(format!("{:?}\n", answer.await.or(Err(unavailable))?))
}

/// The guard's statistics, in Prometheus's text format.
fn metrics() -> String {
    let mut text = String::new();
    for guard in gpu_guard::stats() {
        let mut add = |metric: &str, labels: &str, value: u64| {
            let name = &guard.name;
            writeln!(text, "gpu_guard_{metric}{{guard={name:?}{labels}}} {value}").unwrap();
        };
        add("steps_total", "", guard.steps);
        add("violations_total", "", guard.violations);
        add("leak_warnings_total", "", guard.leak_warnings);
        add("leak_bytes_per_step", "", guard.leak_per_step.get());
        for usage in &guard.usage {
            let place = format!(",place=\"{}\"", usage.place);
            add("in_use_bytes", &place, usage.live.get());
            add("peak_bytes", &place, usage.peak.get());
        }
    }
    text
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Options {
        port,
        requests,
        bug,
    } = Options::parse();
    tracing_subscriber::fmt().json().init();
    let (queue, queued) = mpsc::channel(LONGEST_QUEUE);
    let model = std::thread::Builder::new().name("model".into());
    let model = model.spawn(move || model::serve(queued, bug))?;

    let routes = Router::new()
        .route("/embed", post(embed))
        .route("/metrics", get(async || metrics()))
        .with_state(queue);
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let address = listener.local_addr()?;
    println!("running on http://{address}");
    let (shut_down, is_shut_down) = oneshot::channel::<()>();
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(async { _ = is_shut_down.await });
    let server = tokio::spawn(server.into_future());

    match requests {
        Some(requests) => {
            tokio::task::spawn_blocking(move || load::send(address, requests)).await??
        }
        None => tokio::signal::ctrl_c().await?,
    }
    drop(shut_down);
    server.await??;
    model.join().or(Err("the model's thread panicked"))?;
    // The guard gives its verdict as the process ends.
    Ok(())
}
