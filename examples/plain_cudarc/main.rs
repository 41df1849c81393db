//! Least squares by gradient descent on plain cudarc and cuBLAS. Of the guard, it has only the attribute.
//!
//! `cargo run --example plain_cudarc` fits the model. With `-- --bug clone`, each step copies the
//! targets into a new buffer, and the guard panics with that line.

use std::sync::Arc;

use clap::{Parser, ValueEnum};
use cudarc::cublas::sys::cublasOperation_t::{self, CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemv, GemvConfig};
use cudarc::driver::{CudaSlice, CudaStream};
use gpu_guard::steady_state;
use gpu_guard_examples::Result;

const SAMPLES: usize = 1 << 19;
const FEATURES: usize = 16;
const STEPS: usize = 100;

#[derive(Parser)]
struct Arguments {
    /// Plant a fault.
    #[arg(long)]
    bug: Option<Bug>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Bug {
    Clone,
}

struct Fit {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    /// Column-major, a row for each sample.
    inputs: CudaSlice<f32>,
    targets: CudaSlice<f32>,
    residuals: CudaSlice<f32>,
    weights: CudaSlice<f32>,
}

/// `y = alpha * inputs * x + y`, with the inputs transposed or not.
fn product(trans: cublasOperation_t, alpha: f32) -> GemvConfig<f32> {
    let (m, n) = (SAMPLES as i32, FEATURES as i32);
    GemvConfig {
        trans,
        m,
        n,
        alpha,
        lda: m,
        incx: 1,
        beta: 1.0,
        incy: 1,
    }
}

impl Fit {
    #[steady_state]
    fn step(&mut self, bug: Option<Bug>) -> Result {
        match bug {
            Some(Bug::Clone) => self.residuals = self.targets.clone(),
            None => self
                .stream
                .memcpy_dtod(&self.targets, &mut self.residuals)?,
        }
        let (forward, update) = (
            product(CUBLAS_OP_N, -1.0),
            product(CUBLAS_OP_T, 1.0 / SAMPLES as f32),
        );
        // SAFETY: the buffers have the shapes that `product` states.
        unsafe {
            self.blas
                .gemv(forward, &self.inputs, &self.weights, &mut self.residuals)?;
            self.blas
                .gemv(update, &self.inputs, &self.residuals, &mut self.weights)?;
        }
        Ok(())
    }
}

fn main() -> Result {
    let Arguments { bug } = Arguments::parse();
    let context = gpu_guard_examples::gpu::usable_gpu()
        .map_err(|why| format!("this example needs a GPU: {why}"))?;
    let stream = context.default_stream();

    let mut random = fastrand::Rng::with_seed(1);
    let inputs: Vec<f32> = (0..SAMPLES * FEATURES)
        .map(|_| 2.0 * random.f32() - 1.0)
        .collect();
    let truth: Vec<f32> = (0..FEATURES).map(|_| random.f32()).collect();
    let target = |row| {
        (0..FEATURES)
            .map(|column| inputs[column * SAMPLES + row] * truth[column])
            .sum()
    };
    let targets: Vec<f32> = (0..SAMPLES).map(target).collect();
    let mut fit = Fit {
        blas: CudaBlas::new(stream.clone())?,
        inputs: stream.clone_htod(&inputs)?,
        targets: stream.clone_htod(&targets)?,
        residuals: stream.alloc_zeros(SAMPLES)?,
        weights: stream.alloc_zeros(FEATURES)?,
        stream,
    };

    for _ in 0..STEPS {
        fit.step(bug)?;
    }
    let weights = fit.stream.clone_dtoh(&fit.weights)?;
    let error = weights
        .iter()
        .zip(&truth)
        .map(|(fitted, true_)| (fitted - true_).abs())
        .fold(0.0, f32::max);
    println!(
        "after {STEPS} steps on {}, no weight is off by more than {error:.4}",
        context.name()?
    );
    Ok(())
}
