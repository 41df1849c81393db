//! Trains a small network under a strict guard: on cuBLAS and NVRTC kernels where there is a GPU,
//! and on the host back end otherwise.
//!
//! ```text
//! cargo run --example train
//! cargo run --example train -- --bug cache-miss
//! cargo run --example train -- --bug leak
//! ```

use clap::{Parser, ValueEnum};
use gpu_guard::alloc::{Cache, GuardedAllocator};
use gpu_guard::{guarded, steady_state};
use gpu_guard_examples::Result;
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::math::{Device, Math};
use gpu_guard_examples::model::{BATCH_SIZE, Model, WIDTH};

/// Four full batches, and a smaller one.
const SAMPLES: usize = 4 * BATCH_SIZE + 2200;

/// Trains a small network under a strict guard.
#[derive(Parser)]
struct Options {
    /// Plants a fault for the guard to catch
    #[arg(long)]
    bug: Option<Bug>,
    /// The number of training steps
    #[arg(long, default_value_t = 40)]
    steps: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bug {
    /// Keys the cache by batch size, so the epoch's smaller last batch misses it
    CacheMiss,
    /// Keeps each step's features
    Leak,
}

fn main() -> Result {
    let options = Options::parse();
    match Device::pick()? {
        Device::Cuda(math) => train(&*math, &options),
        Device::Host(math) => train(&math, &options),
    }
}

#[guarded]
fn train(math: &impl Math, options: &Options) -> Result {
    let gpu = GuardedAllocator::new(math.backend());
    let mut model = Model::new(math, &gpu, WIDTH, BATCH_SIZE)?;
    let cache = Cache::new(gpu)?;
    let batches = spirals(SAMPLES, BATCH_SIZE);
    let mut history = Vec::new();

    #[steady_state]
    for (step, batch) in (1..=options.steps).zip(batches.iter().cycle()) {
        let output = match options.bug {
            Some(Bug::CacheMiss) => model.step(&cache.keyed(batch.rows()), batch)?,
            _ => model.step(&cache, batch)?,
        };
        if step == 1 || step % 10 == 0 || step == options.steps {
            println!("step {step:>4}  loss {:.4}", output.loss);
        }
        if options.bug == Some(Bug::Leak) {
            history.push(output);
        }
    }

    let stats = cache.stats();
    println!(
        "{} buffers allocated, and reused {} times",
        stats.misses, stats.hits
    );
    Ok(())
}
