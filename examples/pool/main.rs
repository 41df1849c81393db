//! A loop that allocates its temporaries at each step fails `strict`. Through a pool that is sized
//! from that run's warm-up, the same loop passes.
//!
//! ```text
//! cargo run --example pool
//! ```

use gpu_guard::alloc::{Allocator, Pool};
use gpu_guard::{Guard, OnViolation, Report, Rule};
use gpu_guard_examples::Result;
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::math::{Device, Math};
use gpu_guard_examples::model::{BATCH_SIZE, Model, WIDTH};

const STEPS: usize = 10;

fn main() -> Result {
    match Device::pick()? {
        Device::Cuda(math) => run(&*math),
        Device::Host(math) => run(&math),
    }
}

fn run(math: &impl Math) -> Result {
    let direct = train(math, &math.backend())?;
    println!(
        "\nwithout a pool: {} violations of `strict`",
        direct.violations.len()
    );
    if let Some(first) = direct.violations.first() {
        println!("\n{first}");
    }

    let pool = Pool::builder(math.backend()).cap(0.5).build()?;
    let size = pool.precache_warm_up(&direct.warm_up)?;
    let pooled = train(math, &pool)?;
    println!(
        "\nthrough a pool of {size}: {} violations of `strict`",
        pooled.violations.len()
    );
    println!("\n{}", pool.stats());
    match pooled.violations.first() {
        Some(violation) => Err(violation.to_string().into()),
        None => Ok(()),
    }
}

/// Trains a new model with temporaries from `gpu`, and collects violations instead of panicking.
fn train<M: Math>(math: &M, gpu: &impl Allocator<Backend = M::Backend>) -> Result<Report> {
    let mut model = Model::new(math, &math.backend(), WIDTH, BATCH_SIZE)?;
    let batches = spirals(STEPS * BATCH_SIZE, BATCH_SIZE);
    let guard = Guard::builder()
        .rule(Rule::Strict)
        .on_violation(OnViolation::Collect)
        .build();
    for batch in &batches {
        guard.step(|| model.step(gpu, batch).map(drop))?;
    }
    Ok(guard.finish())
}
