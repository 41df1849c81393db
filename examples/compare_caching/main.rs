//! Trains with caching off and then on, and compares the results.
//!
//! ```text
//! cargo run --example compare_caching
//! cargo run --example compare_caching -- --bug stale
//! ```

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use gpu_guard::alloc::{Allocator, Cache, Tolerance, compare_caching};
use gpu_guard_examples::Result;
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::math::{Device, Math, Product};
use gpu_guard_examples::model::{Model, WIDTH};

const STEPS: usize = 5;
const BATCH_SIZE: usize = 256;

/// Trains with caching off and then on, and compares the results.
#[derive(Parser)]
struct Options {
    /// Plants a fault for the comparison to catch
    #[arg(long)]
    bug: Option<Bug>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bug {
    /// Adds to a buffer without zeroing it, which works only while memory is fresh
    Stale,
}

fn main() -> Result<ExitCode> {
    let Options { bug } = Options::parse();
    Ok(match Device::pick()? {
        Device::Cuda(math) => compare(&*math, bug),
        Device::Host(math) => compare(&math, bug),
    })
}

fn compare(math: &impl Math, bug: Option<Bug>) -> ExitCode {
    let tolerance = Tolerance::new(1e-6, 1e-5);
    let outcome = compare_caching(math.backend(), tolerance, |gpu, results| {
        let mut model = Model::new(math, &gpu, WIDTH, BATCH_SIZE)?;
        let ones = gpu.alloc_from(&[1.0; BATCH_SIZE])?;
        let cache = Cache::new(gpu)?;
        for batch in spirals(STEPS * BATCH_SIZE, BATCH_SIZE) {
            let output = model.step(&cache, &batch)?;
            results.record("loss", &[output.loss]);

            let mut activity = match bug {
                Some(Bug::Stale) => cache.alloc(WIDTH)?,
                None => cache.alloc_zeros(WIDTH)?,
            };
            let add_rows = Product {
                accumulate: true,
                ..Product::new(1, WIDTH, BATCH_SIZE)
            };
            math.multiply(add_rows, &ones, &output.features, &mut activity)?;
            results.record("activity", &activity.to_host()?);
        }
        Ok(())
    });
    match outcome {
        Ok(agreement) => {
            println!("{agreement}");
            ExitCode::SUCCESS
        }
        Err(report) => {
            eprintln!("{report}");
            ExitCode::FAILURE
        }
    }
}
