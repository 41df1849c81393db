//! An HTTP server that leaves the guard on. It serves the guard's figures at `/metrics`, and logs each
//! finding as JSON through `tracing`.
//!
//! ```text
//! cargo run --example server [-- --bug leak] [-- --requests 1000000]
//! curl localhost:PORT/embed -d 'some text'
//! curl localhost:PORT/metrics
//! ```
//!
//! Its "model" runs on the heap, so that it works anywhere. On a GPU, add `watch = "adaptive"`.

mod load;

use std::fmt::Write;
use std::sync::Mutex;

use axum::Router;
use axum::routing::{get, post};
use clap::{Parser, ValueEnum};
use gpu_guard::steady_state;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

const WIDTH: usize = 1024;

#[derive(Parser)]
struct Options {
    /// The port on localhost. By default the system picks one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Send this many requests to itself, print its memory and its metrics, and exit
    #[arg(long)]
    requests: Option<u64>,
    /// Plant a fault
    #[arg(long)]
    bug: Option<Bug>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bug {
    /// Keep the activations of some requests for an audit that never comes
    Leak,
}

static AUDITS: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());

#[steady_state(rule = "no_leak", on_violation = "warn", name = "embed")]
async fn embed(text: String, bug: Option<Bug>) -> String {
    let mut activations = vec![0.0; WIDTH * text.split_whitespace().count().clamp(1, 512)];
    for (position, byte) in text.bytes().enumerate() {
        activations[position % WIDTH] += f32::from(byte);
    }
    tokio::task::yield_now().await;
    let reply = format!("{:?}\n", &activations[..4]);
    if bug == Some(Bug::Leak) && fastrand::u8(..10) == 0 {
        AUDITS.lock().unwrap().push(activations);
    }
    reply
}

/// The guard's figures, in Prometheus's text format.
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
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Options {
        port,
        requests,
        bug,
    } = Options::parse();
    tracing_subscriber::fmt().json().init();
    let routes = Router::new()
        .route("/embed", post(move |text| embed(text, bug)))
        .route("/metrics", get(async || metrics()));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let address = listener.local_addr()?;
    println!("running on http://{address}");
    let server = tokio::spawn(axum::serve(listener, routes).into_future());
    match requests {
        Some(requests) => {
            tokio::task::spawn_blocking(move || load::send(address, requests)).await??
        }
        None => server.await??,
    }
    Ok(())
}
